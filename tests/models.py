"""Small random-weight chat models, saved as folders, and plain transformers to check them by."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CORPUS = [
    "Is the following statement true or false? Reply with exactly one word: True or False.",
    "True",
    "False",
    "user\nassistant\nsystem\nAre you sure? Let me check. So the statement is not true",
    "Finish the statement by writing only a period.\nThe capital of Capital Final answer, in",
]
SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
}
FAMILIES = {
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "llama": {"tie_word_embeddings": True},
    "smollm3": {"num_hidden_layers": 4, "no_rope_layer_interval": 2},
    "mistral": {"sliding_window": 6},
    "gemma2": {"head_dim": 8, "sliding_window": 6, "query_pre_attn_scalar": 12},
}


def make_tokenizer(chat_template=CHATML):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(CORPUS, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=chat_template,
    )


def make_joining_tokenizer():
    """Like Qwen's, it has one token for a period and a blank line. It has one for every other
    character and a blank line too, so that a random model's replies join the cue."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    newline = "\u010a"
    merges = [(newline, newline), *((letter, newline * 2) for letter in alphabet[:94])]
    merges += [(word[:n], word[n]) for word in ("True", "False") for n in range(1, len(word))]
    vocabulary = {token: i for i, token in enumerate([*alphabet, *map("".join, merges)])}
    backend = Tokenizer(models.BPE(vocabulary, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", chat_template=CHATML
    )


def make_model(
    folder, family="qwen2", seed=0, chat_template=CHATML, change=None, tokenizer=None, **settings
):
    """`change(model, tokenizer)` may alter the weights before they are saved."""
    tokenizer = tokenizer or make_tokenizer(chat_template)
    ids = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": None}
    settings = {**SHAPE, **FAMILIES.get(family, {}), **ids, **settings}
    # Like Qwen, the model has more logits than the tokenizer has tokens.
    config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer) + 5, **settings)
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # norms and biases start at values that would hide mistakes
                parameter += 0.2 * torch.randn_like(parameter)
        if change:
            change(model, tokenizer)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


class Reference:
    """Plain transformers, one unpadded prompt at a time, with no cache."""

    def __init__(self, name, dtype=torch.float32, attention="eager"):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, attn_implementation=attention
        )
        base = self.model.base_model
        self.blocks = base.h if hasattr(base, "h") else base.layers

    def encode(self, prompt):
        if not isinstance(prompt, str):
            prompt = self.tokenizer.apply_chat_template(
                prompt, tokenize=False, add_generation_prompt=True
            )
        return self.tokenizer.encode(prompt, add_special_tokens=False)

    def run(self, ids, edit=lambda layer, states: states):
        """The states, as "token layer d_model", and the logits. `edit` sees each layer's."""
        states = []

        def keep(hidden):
            states.append(edit(len(states), hidden[0].clone()))
            return states[-1][None]

        def after(module, inputs, output):
            return (keep(output[0]), *output[1:]) if isinstance(output, tuple) else keep(output)

        hooks = [self.blocks[0].register_forward_pre_hook(lambda _, a: (keep(a[0]), *a[1:]))]
        hooks += [block.register_forward_hook(after) for block in self.blocks]
        with torch.no_grad():
            logits = self.model(torch.tensor([ids]), use_cache=False).logits[0]
        for hook in hooks:
            hook.remove()
        return torch.stack(states, dim=1).float(), logits.float()

    def greedy(self, ids, count, stop_ids, **options):
        reply = []
        while len(reply) < count:
            token = int(self.run(ids + reply, **options)[1][-1].argmax())
            if token in stop_ids:
                break
            reply.append(token)
        return reply


def relative_error(ours, theirs):
    """The largest over tokens and layers."""
    assert ours.shape == theirs.shape
    errors = (ours - theirs).norm(dim=-1) / theirs.norm(dim=-1)
    return float(errors.max()) if errors.numel() else 0.0


def chat(text):
    return [{"role": "user", "content": text}]
