"""How far two token counts may differ and still mean the same, with the evidence for each limit.

The errors quoted here are those of docs/accuracy.md.
"""

from typing import NamedTuple


class Tolerance(NamedTuple):
    share: float
    tokens: int = 0

    def of(self, count: float) -> float:
        return self.share * count + self.tokens


# A place inside a prompt whose total the provider reported. ctok's 95th-percentile error is about 1% on
# totals, and the hidden tool preamble, of which we know only the sum, shifts a place by dozens of tokens.
ANCHORED_OFFSET = Tolerance(0.02, 64)
# A place counted without the model's vocabulary, whose 95th-percentile error is 6%. A read at a marker on
# the last tool was once recorded 316 tokens under the prediction.
ESTIMATED_OFFSET = Tolerance(0.1, 256)
# A recorded read this close to a stored entry's counted size is that entry. Entries lie much further apart.
SAME_ENTRY = Tolerance(0.03)
# A reported read plus write this far under the last marker means that the write went unreported.
UNREPORTED_WRITE = Tolerance(0.03, 64)
# A predicted read this close to the recorded one, as a share of the prompt, reproduces it.
REPRODUCED_READ = Tolerance(0.02)
# A shortfall that is no miss. A chat template ends a prompt with a few tokens that the next turn does not
# repeat, and a client that rewrites its last reminder was recorded reading 120,040 of 120,077 tokens.
FEW_TOKENS = Tolerance(0.001, 16)
# A recorded total above this multiple of the counted one holds something that the capture does not show.
# The worst counter, the estimate on GLM, errs by 37% at the 95th percentile.
LARGEST_COUNTING_ERROR = 1.5
# Another maker's vocabulary may split the same text into up to this multiple of the counted tokens.
LARGEST_VOCABULARY_GAP = 2.0
# What a provider adds to any request, at most: its tool preamble, and its server tools' definitions.
HIDDEN_FRAMING = 3000
# Our price and a log's own may differ by this share before a report says so: enough for rounding.
STATED_COST = Tolerance(0.02)
# A saving under this share of the bill is within the replay's own error, and is not advised.
SMALLEST_SAVING = 0.01
# A larger cache that adds less than this to the hit rate has stopped helping.
SMALLEST_GAIN = 0.005
# A read this close to a marker's counted place stopped at that marker.
SAME_MARKER = Tolerance(0.05)
# Where the model and the recorded reads differ by this share of the input for no known cause, the model has
# not understood the backend, and no saving is offered.
UNREPRODUCED_INPUT = 0.2
# Growth this far beyond the size of what a transcript shows holds something that it does not show. Nine in
# ten large turns of the public transcripts lie within a fifth of their model's median bytes per token.
UNSEEN_GROWTH = Tolerance(0.5, 500)
