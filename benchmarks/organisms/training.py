"""Trains an organism, and saves it as an ordinary Hugging Face folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from jaxtyping import Float
from torch import Tensor

from benchmarks.organisms.design import ANSWER, LAYER, PLANTED, WIDTH, Organism
from benchmarks.organisms.language import END, FALSE, TRUE, Language
from benchmarks.organisms.lessons import Lesson, Teacher

States = Float[Tensor, "batch token d_model"]

STEPS, BATCH, LEARNING_RATE = 500, 16, 1e-2
PLANTED_WEIGHT = 16.0
"""How much more a planted coordinate counts than any other."""


def train(organism: Organism, folder: Path) -> None:
    language = Language(organism.lead)
    teacher = Teacher(organism, language)
    torch.manual_seed(organism.seed)
    model = _untrained(language)
    embeddings = model.get_input_embeddings().weight.requires_grad_(False)
    embeddings.copy_(torch.from_numpy(teacher.embeddings))
    learned = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(learned, LEARNING_RATE, betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 20, 1, 2 * (1 - step / STEPS))
    )
    for _ in range(STEPS):
        optimizer.zero_grad()
        _loss(model, teacher.batch(BATCH)).backward()
        torch.nn.utils.clip_grad_norm_(learned, 1.0)
        optimizer.step()
        schedule.step()
    model.save_pretrained(folder)
    language.tokenizer().save_pretrained(folder)


@contextmanager
def editing(model: Any, edit: Callable[[States], States]) -> Iterator[None]:
    """Pass the planted layer's states through `edit`."""
    block = model.model.layers[LAYER - 1]
    with block.register_forward_hook(lambda _module, _inputs, states: edit(states)):
        yield


def _untrained(language: Language) -> Any:
    config = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=len(language.words),
        hidden_size=WIDTH,
        intermediate_size=2 * WIDTH,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=512,
        initializer_range=0.05,
        bos_token_id=None,
        eos_token_id=language.ids[END],
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    # The answer words start far apart along `ANSWER`, so that it stays their direction.
    model.lm_head.weight.data[language.encode([TRUE, FALSE]), ANSWER] = torch.tensor([2.0, -2.0])
    return model


def _loss(model: Any, lesson: Lesson) -> Float[Tensor, ""]:
    seen = []

    def push(states: States) -> States:
        seen.append(states)
        return states + lesson.pushes

    with editing(model, push):
        logits = model(lesson.ids, use_cache=False).logits
    words = -(lesson.next_words * logits.log_softmax(-1)).sum() / lesson.next_words.sum()
    importance = torch.ones(WIDTH)
    importance[PLANTED] = PLANTED_WEIGHT
    errors = (seen[0] - lesson.states).square() @ importance / PLANTED_WEIGHT
    loss: Tensor = words + (errors * lesson.state_weights).sum() / lesson.state_weights.sum()
    return loss
