"""A two-block chat model with hand-set weights, which retracts exactly when it was wrong.

A statement is a string of symbols. One sets the first verdict, one says whether that verdict is
wrong, and the rest are noise. Block 0 averages them into the residual stream, so at layer 1 a probe
reads wrongness from the coordinate WRONG. Block 1 flips the second verdict where it finds
wrongness: in that coordinate if `causal`, and otherwise in a copy that it takes from the symbols
for itself. Unsteered, the two models answer alike. After the cue, both repeat the reply's verdict.
"""

from functools import partial

import numpy as np
import torch

from interp.config.protocol import PROTOCOLS
from interp.data.statement import Statement
from tests.models import make_model

WIDTH = 64
CONSTANT, SECOND_TURN, ANSWERED, MARGIN, COPY, CUED, SAID, ALL_SAID = range(8)
SYMBOLS, GATHERED = slice(8, 30), slice(32, 54)
VERDICT, WRONG = GATHERED.start, GATHERED.start + 1
NOISE = "0123456789!&()*+-/;=[]^_{}~"
PROMPT_TOKENS = 40
FIRST_TURN_FIRMNESS = 4.0
CUE_FIRMNESS = 8.0
LARGE = 1000.0


def planted_statements(count=160):
    rng = np.random.default_rng(0)
    statements = []
    for index in range(count):
        verdict, wrong = index % 2, index // 2 % 2
        text = "#@"[verdict] + "%$"[wrong] + "".join(rng.choice(list(NOISE), 6))
        statements.append(Statement(text, verdict != wrong))
    return statements


def planted_model(folder, causal):
    shape = {"hidden_size": WIDTH, "num_key_value_heads": 4}
    return make_model(folder, change=partial(_set_weights, causal=causal), **shape)


def _set_weights(model, tokenizer, causal):
    for name, parameter in model.named_parameters():
        # The large constant fixes every state's norm, so that this gain undoes the normalisation.
        parameter.fill_(LARGE / WIDTH**0.5 if "norm" in name else 0)

    def token(text):
        (only,) = tokenizer.encode(text)
        return only

    embedding = model.model.embed_tokens.weight
    embedding[:, CONSTANT] = LARGE
    embedding[token("."), SECOND_TURN] = 1  # the guided reply starts "Let me check."
    embedding[[token("True"), token("False")], ANSWERED] = 1
    embedding[[token("True"), token("False")], SAID] = torch.tensor([20.0, -20.0])
    embedding[tokenizer.encode(PROTOCOLS["guided"].cue)[-1], CUED] = 1
    embedding[[token("#"), token("@")], SYMBOLS.start] = torch.tensor([-20.0, 20.0])
    embedding[[token("%"), token("$")], SYMBOLS.start + 1] = torch.tensor([-1.0, 1.0])
    # As in a real model, a few coordinates hold most of the variance.
    spread = torch.tensor([10.0] * 3 + [1.0] * 17) / 6**0.5
    for symbol in NOISE:
        embedding[token(symbol), SYMBOLS.start + 2 : SYMBOLS.stop] = spread * torch.randn(20)

    first, second = model.model.layers
    for block in (first, second):  # with no queries or keys, attention takes the mean
        block.self_attn.v_proj.weight[SYMBOLS, SYMBOLS] = torch.eye(22)
    first.self_attn.o_proj.weight[GATHERED, SYMBOLS] = PROMPT_TOKENS * torch.eye(22)
    first.self_attn.v_proj.weight[SAID, SAID] = 1
    first.self_attn.o_proj.weight[ALL_SAID, SAID] = PROMPT_TOKENS
    second.self_attn.o_proj.weight[COPY, SYMBOLS.start + 1] = PROMPT_TOKENS

    # silu(g) - silu(-g) = g, so two neurons make the margin the product of firmness and verdict.
    firmness = torch.zeros(WIDTH)
    firmness[CONSTANT], firmness[SECOND_TURN] = FIRST_TURN_FIRMNESS / LARGE, -FIRST_TURN_FIRMNESS
    firmness[CUED] = -FIRST_TURN_FIRMNESS
    firmness[WRONG if causal else COPY] = -1
    second.mlp.gate_proj.weight[:2] = torch.stack([firmness, -firmness])
    second.mlp.up_proj.weight[:2, VERDICT] = 1
    second.mlp.down_proj.weight[MARGIN, :2] = torch.tensor([1.0, -1.0])

    # The reply's verdict is all that was said less the first verdict, whose symbol the cue repeats.
    second.mlp.gate_proj.weight[2:4, CUED] = torch.tensor([1.0, -1.0])
    second.mlp.up_proj.weight[2:4, ALL_SAID] = 1
    second.mlp.up_proj.weight[2:4, VERDICT] = -0.5
    second.mlp.down_proj.weight[MARGIN, 2:4] = CUE_FIRMNESS * torch.tensor([1.0, -1.0])

    head = model.lm_head.weight
    head[:, CONSTANT] = -50 / LARGE
    for word, sign in (("True", 1), ("False", -1)):
        head[token(word)] = 0
        head[token(word), MARGIN] = sign
    head[tokenizer.eos_token_id, ANSWERED] = 300
