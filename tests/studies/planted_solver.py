"""A chat model with hand-set weights, whose solutions go wrong at a known step.

A solution is six letters, each drawn in upper or lower case, and then "={1}" or "={2}". Each token
is a step. With a `fault` step, the answer is 2 just when that step's letter is a capital, and so is
any answer that is forced from then on. With none, the answer is drawn at the very end.
"""

import json
from functools import partial
from itertools import pairwise

import numpy as np
import torch

from tests.models import make_model

LETTERS = "bghjqz"
STEPS = len(LETTERS) + 4
WIDTH, LARGE = 64, 1000.0
CONSTANT, FAULT, NOISE, FAULT_SEEN, NOISE_SEEN, CHAIN = 0, 1, slice(2, 16), 17, slice(18, 32), 32
USUAL_LENGTH = 80


def planted_solver(folder, fault=None):
    shape = {"hidden_size": WIDTH, "num_key_value_heads": 4, "max_position_embeddings": 2048}
    return make_model(folder, change=partial(_set_weights, fault=fault), **shape)


def write_problems(path, answers):
    rng = np.random.default_rng(0)
    texts = ("".join(rng.choice(list("!&()*+/;[]^_~"), 8)) for _ in answers)
    rows = ({"question": f"What is {t}?", "answer": a} for t, a in zip(texts, answers, strict=True))
    path.write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def _set_weights(model, tokenizer, fault):
    for name, parameter in model.named_parameters():
        # The large constant fixes every state's norm, so that this gain undoes the normalisation.
        parameter.fill_(LARGE / WIDTH**0.5 if "norm" in name else 0)

    def ids(texts):
        return [only for text in texts for (only,) in [tokenizer.encode(text)]]

    embedding, unembedding = model.model.embed_tokens.weight, model.lm_head.weight
    embedding[:, CONSTANT], embedding[:, NOISE] = LARGE, torch.randn(len(embedding), 14)
    chain = ["\n", *(one + one.upper() for one in LETTERS), "=", "{", "12", "}", ["<|im_end|>"]]
    for place, (now, following) in enumerate(pairwise(chain), CHAIN):
        embedding[ids(now), place], unembedding[ids(following), place] = 1, 100

    attention = model.model.layers[0].self_attn  # with no queries or keys, it takes the mean
    attention.v_proj.weight[1:16, 1:16] = torch.eye(15)
    attention.o_proj.weight[17:32, 1:16] = USUAL_LENGTH * torch.eye(15)
    if fault:
        embedding[ids(LETTERS[fault - 1].upper()), FAULT] = 1
        unembedding[ids("1"), CONSTANT], unembedding[ids("2"), FAULT_SEEN] = 15 / LARGE, 40
