"""Runs a small chat model of the Llama family on a CPU, with NumPy, so that the example starts anywhere."""

import json
from pathlib import Path

import numpy as np
import safetensors
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

FILES = ("config.json", "tokenizer.json", "model.safetensors")


def fetch(name):
    """The folder of a model, given by its name on Hugging Face or as a folder."""
    if Path(name).is_dir():
        return Path(name)
    paths = [hf_hub_download(name, file) for file in FILES]
    return Path(paths[0]).parent


class Model:
    def __init__(self, folder):
        config, tokenizer, weights = (folder / file for file in FILES)
        self.config = json.loads(config.read_text())
        self.tokenizer = Tokenizer.from_file(str(tokenizer)).compile()
        self.weights = {name: _floats(stored) for name, stored in safetensors.deserialize(weights.read_bytes())}
        self.head_size = self.config["hidden_size"] // self.config["num_attention_heads"]

    def reply(self, prompt, max_tokens):
        """Yields the likeliest answer, a piece at a time."""
        tokens = self.tokenizer.encode(f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n").ids
        cache, position, unsaid = {}, 0, []
        for _ in range(max_tokens):
            token = int(self._scores(tokens, position, cache).argmax())
            if token == self.config["eos_token_id"]:
                return
            position, tokens = position + len(tokens), [token]
            unsaid.append(token)
            if not (text := self.tokenizer.decode(unsaid)).endswith("\ufffd"):  # A character may take several tokens.
                yield text
                unsaid = []

    def _scores(self, tokens, position, cache):
        embeddings = self.weights["model.embed_tokens.weight"]
        x = embeddings[tokens]
        for number in range(self.config["num_hidden_layers"]):
            layer = f"model.layers.{number}"
            x = x + self._attend(self._norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn", position, cache)
            y = self._norm(x, f"{layer}.post_attention_layernorm")
            gate = self._project(y, f"{layer}.mlp.gate_proj")
            y = gate * (1 + np.tanh(gate / 2)) / 2 * self._project(y, f"{layer}.mlp.up_proj")
            x = x + self._project(y, f"{layer}.mlp.down_proj")
        return self.weights.get("lm_head.weight", embeddings) @ self._norm(x[-1], "model.norm")

    def _attend(self, x, name, position, cache):
        places = position + np.arange(len(x))
        queries, keys, values = (
            self._project(x, f"{name}.{part}_proj").reshape(len(x), -1, self.head_size).swapaxes(0, 1) for part in "qkv"
        )
        queries, keys = self._rotate(queries, places), self._rotate(keys, places)
        if name in cache:
            keys, values = (np.concatenate(both, axis=1) for both in zip(cache[name], (keys, values), strict=True))
        cache[name] = keys, values
        queries = queries.reshape(len(keys), -1, len(x), self.head_size)  # Several heads share each key.
        scores = queries @ keys[:, None].swapaxes(-1, -2) / self.head_size**0.5
        scores[..., places[:, None] < np.arange(keys.shape[1])] = -np.inf
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ values[:, None]
        return self._project(mixed.transpose(2, 0, 1, 3).reshape(len(x), -1), f"{name}.o_proj")

    def _rotate(self, x, places):
        speeds = self.config["rope_theta"] ** (-np.arange(0, self.head_size, 2) / self.head_size)
        angles = np.outer(places, speeds).astype(np.float32)
        cos, sin, (first, second) = np.cos(angles), np.sin(angles), np.split(x, 2, axis=-1)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    def _norm(self, x, name):
        scale = np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + self.config["rms_norm_eps"])
        return x / scale * self.weights[f"{name}.weight"]

    def _project(self, x, name):
        return x @ self.weights[f"{name}.weight"].T


def _floats(stored):
    if stored["dtype"] == "BF16":  # The upper half of a float32, which NumPy has no type for.
        values = (np.frombuffer(stored["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
    else:
        values = np.frombuffer(stored["data"], {"F16": np.float16, "F32": np.float32}[stored["dtype"]])
    return values.astype(np.float32, copy=False).reshape(stored["shape"])
