"""Someone who writes files into a drop folder, and pauses in the middle of some."""


class Sender:
    """Without markers, the only sign that a file is unfinished is that it is still open."""

    def __init__(self, folder, *, has_markers):
        folder.mkdir()
        self.folder, self.has_markers = folder, has_markers
        self.unfinished, self.finished = {}, []

    def start(self, name, text, share):
        """Writes that share of the text. Does nothing, and returns False, while the last file of this name is there."""
        if (self.folder / name).exists():
            return False
        stream, cut = (self.folder / name).open("xb", buffering=0), int(len(text) * share)
        stream.write(text[:cut].encode())
        if self.has_markers:
            stream.close()
        self.unfinished[name] = stream, text, cut
        return True

    def finish(self, name):
        stream, text, cut = self.unfinished.pop(name)
        with (self.folder / name).open("ab") if stream.closed else stream as rest:
            rest.write(text[cut:].encode())
        if self.has_markers:
            (self.folder / f"{name}.done").write_text("done")
        self.finished.append(text)
        return text

    def still_has(self, text):
        return any(file.read_text() == text for file in self.folder.iterdir())

    def close(self):
        for stream, _, _ in self.unfinished.values():
            stream.close()
