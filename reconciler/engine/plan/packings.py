"""How the values that a plan has for each file are packed into pages."""

from reconciler import paged
from reconciler.engine.read.batches import FileLoad
from reconciler.model import Action, Content, Receipt
from reconciler.sources import STAMPS

CONTENTS = paged.named_tuples(Content)
RECEIPTS = paged.named_tuples(Receipt)
ACTIONS = paged.named_tuples(Action, content=paged.or_none(CONTENTS))
LOADS = paged.named_tuples(FileLoad, action=ACTIONS, content=CONTENTS, stamp=STAMPS)
