import asyncio

from reconciler.service.watching import watch


def test_a_burst_of_events_is_folded_together(tmp_path):
    async def changes_told():
        told = asyncio.Queue()
        watcher = asyncio.create_task(watch(tmp_path, [], lambda: told.put_nowait(None)))
        await told.get()
        for number in range(200):
            (tmp_path / f"{number}.csv").touch()
        await told.get()
        # Time for any further calls to come.
        await asyncio.sleep(0.5)
        watcher.cancel()
        await asyncio.gather(watcher, return_exceptions=True)
        return 1 + told.qsize()

    assert asyncio.run(asyncio.wait_for(changes_told(), 60)) < 10
