"""A reply that is scored while it is written, and that can be stopped for its answer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from jaxtyping import Float
from torch import Tensor

from interp.arguments import as_instance
from interp.model.codec import TokenStream
from interp.model.computer import Computer
from interp.model.early_answers import cue_and_start, early_answer
from interp.model.engine.decoding import Decoding
from interp.model.engine.request import Fired, Request
from interp.model.grader import LONGEST_ANSWER
from interp.tasks.reasoning import is_thinking, is_whole_step
from interp.tasks.task import Task

Follow = Callable[[Float[Tensor, "layer d_model"]], float]
OPENING_TOKENS = 8
"""A prompt's last few tokens show whether it has opened a reasoning block."""


class Watch(Iterator[tuple[str, float]]):
    """What `subject.watch` returns. It yields each token of the reply with its score."""

    def __init__(
        self,
        computer: Computer,
        request: Request,
        settings: Decoding,
        layers: Sequence[int],
        follow: Follow,
        task: Task | None,
    ) -> None:
        self._computer, self._request, self._settings = computer, request, settings
        self._layers, self._follow, self._task = layers, follow, task
        self._readings = computer.engine.stream({0: request}, layers, settings)
        self._text = TokenStream(computer.prompter.codec)
        self._reply: list[int] = []
        self._step: list[str] = []
        self._fired: Fired = {}

    def __next__(self) -> tuple[str, float]:
        # The first reading is at the prompt's last token.
        ((row, state),) = next(one for one in self._readings if len(one[0][0].readings) > 1)
        self._reply.append(row.tokens[len(self._reply)])
        token, self._fired = self._text.add(self._reply[-1], last=row.done), row.fired
        self._step = [token] if self.at_step_end else [*self._step, token]
        return token, self._follow(state[: len(self._layers)].float())

    @property
    def at_step_end(self) -> bool:
        """Whether the latest token ends a step. The reasoning study's probes read only those."""
        return is_whole_step(self._step)

    def close(self) -> None:
        """Stop the reply."""
        self._readings = iter(())

    def force(self, cue: str | None = None) -> str:
        """Stop the reply at the latest token, add the `cue`, and return the model's final answer.

        For a question, that is the answer as its task reads it, or empty if there is none. For
        any other prompt, it is the line that the model writes.
        """
        self.close()
        prompter, task, prompt = self._computer.prompter, self._task, self._request.ids
        text, start = cue_and_start(task, None if cue is None else as_instance(cue, str, "The cue"))
        thinks = is_thinking(prompter.decode(prompt[-OPENING_TOKENS:]))
        cued = prompter.appended(prompt, self._reply, text + start, thinks)
        request = self._request.after_cue(self._reply, self._fired, cued)
        prompter.encode(request.ids, LONGEST_ANSWER)  # refuses a reply that leaves no room
        greedy = replace(self._settings, max_new_tokens=LONGEST_ANSWER, temperature=0.0)
        ((_, (tokens, _)),) = self._computer.answers_after_cue([request], start, greedy)
        written = start + "".join(tokens)
        return early_answer(task, written).given if task else written.strip().partition("\n")[0]
