"""A reply that is scored while it is written, and that can be stopped for its answer."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace

from jaxtyping import Float
from torch import Tensor

from interp.arguments import as_instance
from interp.model.codec import TokenStream
from interp.model.computer import Computer
from interp.model.engine.decoding import Decoding
from interp.model.engine.request import Fired, Request
from interp.model.grader import LONGEST_ANSWER
from interp.model.solutions import early_answer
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
        self._computer, self._request, self._settings, self._task = (
            computer,
            request,
            settings,
            task,
        )
        self._reply: list[int] = []
        self._fired: Fired = {}
        self._step: list[str] = []
        self._tokens = self._scored(layers, follow)

    def __next__(self) -> tuple[str, float]:
        return next(self._tokens)

    @property
    def at_step_end(self) -> bool:
        """Whether the latest token ends a step. The reasoning study's probes read only those."""
        return is_whole_step(self._step)

    def close(self) -> None:
        """Stop the reply."""
        self._tokens.close()

    def force(self, cue: str | None = None) -> str:
        """Stop the reply at the latest token, add the `cue`, and return the model's final answer.

        For a question, that is the answer as its task reads it, or empty if there is none. For
        any other prompt, it is the line that the model writes.
        """
        self.close()
        prompter, task, prompt = self._computer.prompter, self._task, self._request.ids
        start = task.answer_start if task and cue is None else ""
        text = (task or Task).final_cue if cue is None else as_instance(cue, str, "The cue")
        thinks = is_thinking(prompter.decode(prompt[-OPENING_TOKENS:]))
        cued = prompter.appended(prompt, self._reply, text + start, thinks)
        request = self._request.after_cue(self._reply, self._fired, cued)
        prompter.encode(request.ids, LONGEST_ANSWER)  # refuses a reply that leaves no room
        greedy = replace(self._settings, max_new_tokens=LONGEST_ANSWER, temperature=0.0)
        ((_, (tokens, _)),) = self._computer.answers_after_cue([request], start, greedy)
        written = start + "".join(tokens)
        return early_answer(task, written).given if task else written.strip().partition("\n")[0]

    def _scored(
        self, layers: Sequence[int], follow: Follow
    ) -> Generator[tuple[str, float], None, None]:
        text = TokenStream(self._computer.prompter.codec)
        for ((row, state),) in self._computer.engine.stream(
            {0: self._request}, layers, self._settings
        ):
            if len(row.readings) > 1:
                self._reply.append(row.tokens[len(self._reply)])
                token, self._fired = text.add(self._reply[-1], last=row.done), row.fired
                self._step = [token] if self.at_step_end else [*self._step, token]
                yield token, follow(state[: len(layers)].float())
