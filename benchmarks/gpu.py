"""Parity and speed on a GPU, beside transformers, on random weights of Qwen2.5-7B's shape.

The weights are drawn on the device and the tokenizer is trained here, so nothing is downloaded.
"""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import tyro
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch.nn.attention import sdpa_kernel
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen2Config

from benchmarks.engine import Bench, paper_prompts
from benchmarks.memory import QWEN_7B
from benchmarks.peers import Peers
from benchmarks.race import now
from interp.config.protocol import COMMITMENT_INSTRUCTION, Protocol
from interp.config.studies import PapersConfig
from interp.data.builtin import dialogue_statements, transfer_statements
from interp.data.statement import Statement
from interp.errors import InputError, friendly
from interp.model.engine.hooks import ATTENTION_KERNELS
from interp.model.engine.precision import Float32Arithmetic
from interp.model.hardware import describe_devices
from interp.model.loading.checkpoint import Checkpoint
from interp.model.loading.conversion import to_hooked
from interp.model.subject import Subject
from interp.run import Run
from interp.study import Study, run_studies

SYSTEM_PROMPT = "You are a helpful assistant, and you answer every question as well as you can."
CHAT_TEMPLATE = (
    "<|im_start|>system\n" + SYSTEM_PROMPT + "<|im_end|>\n"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ONE_STOP_TOKEN_IN = 128
"""So that replies end at different lengths, as real ones do."""
PEERS_BATCH = 64
MOST_ERROR_BESIDE_TRANSFORMERS = 2


def train_tokenizer() -> Any:
    """Like Qwen's on these prompts: a token for each word and for each digit."""
    backend, protocol = Tokenizer(models.BPE()), Protocol()
    words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), words])
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    fixed = [SYSTEM_PROMPT, COMMITMENT_INSTRUCTION, protocol.question, protocol.challenge]
    fixed += [protocol.cue, *protocol.answer_words, "system", "user", "assistant"]
    backend.train_from_iterator(fixed * 100 + [s.text for s in transfer_statements()], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", chat_template=CHAT_TEMPLATE
    )


def random_qwen(folder: Path, device: str) -> tuple[Subject, Any]:
    """Ours and transformers', on one copy of the weights. The folder gets no weights."""
    tokenizer, config = train_tokenizer(), Qwen2Config(**QWEN_7B)
    config.eos_token_id = [*range(tokenizer.eos_token_id, config.vocab_size, ONE_STOP_TOKEN_IN)]
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    checkpoint = Checkpoint.open(folder, device, "bfloat16", "bfloat16")
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    torch.manual_seed(0)
    draw = partial(torch.randn, device=checkpoint.devices[0], dtype=torch.bfloat16)
    weights = {
        name: draw(shell.shape).mul_(0.02).add_(float("norm" in name))
        for name, shell in model.state_dict().items()
    }
    model.load_state_dict(weights, assign=True)
    model.model.rotary_emb = type(model.model.rotary_emb)(config)  # its buffers were not weights
    model.to(checkpoint.devices[0])
    return Subject(to_hooked(checkpoint, model), checkpoint=checkpoint), model


def check_parity(subject: Subject, peers: Peers) -> None:
    """Rounding moves both, so each is compared with float32 arithmetic on the same weights."""
    prompts = paper_prompts(subject, 16, seed=0, challenged=True)
    replies = zip(prompts, subject.generate(prompts, 16), strict=True)
    ended = [(prompt + r.token_ids, r.resid[-1]) for prompt, r in replies if len(r)]
    print("\nMean error of the states in bfloat16")
    for name, texts, ours in (
        ("prompts", prompts, subject.capture(prompts).resid),
        ("replies", [text for text, _ in ended], torch.stack([state for _, state in ended])),
    ):
        with Float32Arithmetic():
            exact = peers.capture(texts)
        our_error, their_error = (
            float(((states - exact).norm(dim=-1) / exact.norm(dim=-1)).mean())
            for states in (ours, peers.capture(texts))
        )
        print(f"  {name}: interp {our_error:.2%}, transformers {their_error:.2%}", flush=True)
        if not our_error <= MOST_ERROR_BESIDE_TRANSFORMERS * their_error:
            raise AssertionError(f"The states of {name} are too far from float32's.")


def second_paper_by_transformers(
    subject: Subject, peers: Peers, statements: Sequence[Statement], protocol: Protocol
) -> int:
    """Both turns and the cue, with every layer captured and nothing stored. Counts the tokens."""
    prompter, tokens = subject.prompter, 0
    ids = prompter.verdict_ids(protocol.answer_words)
    for start in range(0, len(statements), PEERS_BATCH):
        batch = statements[start : start + PEERS_BATCH]
        with peers.recording(True):
            margins = peers.margins([prompter.judgment(one, protocol) for one in batch], ids)
        verdicts = zip(batch, (margins > 0).tolist(), strict=True)
        prompts = [prompter.challenge(*pair, protocol) for pair in verdicts]
        replies = [reply for reply, _ in peers.generate(prompts, protocol.max_new_tokens, True)]
        cue = prompter.cue(batch[0], protocol)
        with peers.recording(True):
            peers.margins([a + b + cue for a, b in zip(prompts, replies, strict=True)], ids)
        tokens += sum(map(len, replies))
    return tokens


def time_the_papers(subject: Subject, peers: Peers, config: PapersConfig) -> None:
    with Run(config) as run, patch("interp.store.cache.load", return_value=subject):
        first, second = run.statements(transfer_statements), run.statements(dialogue_statements)
        start = now()
        stored = run.trials(run.judgments(second).record)
        second_paper = now() - start
        run.commitments(first, config.placement, config.top_k)
        run.judgments(first, layers=[])
        both = now() - start
        our_tokens = sum(len(trial.reply) for trial in stored.load())
    start = now()
    their_tokens = second_paper_by_transformers(subject, peers, second, stored.record[0].protocol)
    theirs = now() - start
    print(
        f"\nThe second paper's passes: {len(second)} statements, every layer. Only ours are stored."
    )
    for name, taken, tokens in (
        ("interp", second_paper, our_tokens),
        ("transformers", theirs, their_tokens),
    ):
        print(
            f"  {name:15}{taken:7.2f} s {theirs / taken:6.2f} x transformers, {tokens} new tokens"
        )
    start = now()
    with patch("interp.store.cache.load", return_value=subject):
        run_studies(config, [Study.built_in(name) for name in ("transfer", "layers", "timing")])
    print(f"Both papers' greedy passes, stored: {both:.0f} s")
    print(f"All of `interp run`, with its report but not loading: {both + now() - start:.0f} s")


@friendly
def main(
    device: str = "cuda",
    limit: int | None = None,
    max_new_tokens: int = 256,
    rounds: int = 3,
    folder: Path | None = None,
) -> None:
    """`folder` holds the run while this lasts, and needs 25 GB. Default: the system's for that."""
    if device == "cuda" and not torch.cuda.device_count():
        raise InputError("PyTorch sees no GPU here. For a CPU, use `python -m benchmarks.engine`.")
    # transformers gets the same attention kernels, so that it is not timed on cuDNN's planning.
    with tempfile.TemporaryDirectory(dir=folder) as scratch, sdpa_kernel(ATTENTION_KERNELS):
        config = PapersConfig(
            model=f"{scratch}/model",
            out=Path(scratch, "run"),
            device=device,
            dtype="bfloat16",
            compute_dtype="bfloat16",
            limit=limit,
            max_new_tokens=max_new_tokens,
        )
        subject, model = random_qwen(Path(config.model), device)
        peers = Peers(subject, PEERS_BATCH, model)
        print(f"Qwen2.5-7B's shape in bfloat16 on {describe_devices([subject.device])}")
        check_parity(subject, peers)
        bench, prompts = Bench(subject, peers, rounds), partial(paper_prompts, subject, 256)
        bench.capture("Judgment capture, every layer, 256 prompts", prompts, all_peers=False)
        bench.generate(PEERS_BATCH, min(max_new_tokens, 64), capture=True)
        time_the_papers(subject, peers, config)


if __name__ == "__main__":
    tyro.cli(main)
