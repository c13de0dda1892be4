"""The process of a local model: transformers runs it, and llguidance holds it to a schema. JSON lines in and out."""

from __future__ import annotations

import json
import os
import signal
import sys
from typing import Any

import llguidance.hf
import llguidance.torch
import torch
import transformers

_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}  # as in the examples


class Worker:
    """The attention cache of the last conversation is kept, as the next one starts with the same instructions."""

    def __init__(self, name: str) -> None:
        torch.set_grad_enabled(False)
        device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype="auto", use_safetensors=True, trust_remote_code=False
        )
        self._model = model.to(device)
        stops = model.generation_config.eos_token_id
        self._stops = {self._tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])}
        self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer, model.get_output_embeddings().out_features)
        self._cache: Any = None
        self._cached: list[int] = []

    def reply(
        self, messages: list[Any], schema: Any, most_tokens: int, seed: int, temperature: float
    ) -> dict[str, Any]:
        prompt = self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=False, enable_thinking=False
        )
        room = getattr(self._model.config, "max_position_embeddings", sys.maxsize) - len(prompt)
        if room <= 0:
            raise ValueError(f"the prompt has {len(prompt)} tokens, which is more than the model takes")
        grammar = schema and llguidance.LLMatcher.grammar_from_json_schema(schema, overrides=_SPACING)
        matcher = llguidance.LLMatcher(self._vocabulary, grammar, log_level=0) if grammar else None
        mask = llguidance.torch.allocate_token_bitmask(1, self._vocabulary.vocab_size)
        chance = torch.Generator().manual_seed(seed)
        fresh, answer, is_finished = self._not_cached(prompt), list[int](), False
        while not is_finished and len(answer) < min(most_tokens, room):
            logits = self._logits_after(fresh)
            if matcher:
                llguidance.torch.fill_next_token_bitmask(matcher, mask)
                if matcher.is_error():
                    raise ValueError(matcher.get_error())
                is_allowed = (mask[0, :, None] >> torch.arange(32) & 1).flatten()[: len(logits)]
                logits[is_allowed == 0] = -torch.inf
            drawn = torch.multinomial((logits / temperature).softmax(0), 1, generator=chance) if temperature else None
            fresh = [int(logits.argmax() if drawn is None else drawn)]
            answer += fresh
            is_finished = fresh[0] in self._stops
            if matcher and not is_finished:
                matcher.consume_token(fresh[0])
                is_finished = matcher.is_stopped()
        text = self._tokenizer.decode(answer, skip_special_tokens=True)
        return {"text": text, "is_cut_off": not is_finished, "tokens": len(answer)}

    def _not_cached(self, prompt: list[int]) -> list[int]:
        pairs = enumerate(zip(self._cached, prompt[:-1], strict=False))
        shared = next((at for at, (old, new) in pairs if old != new), min(len(self._cached), len(prompt) - 1))
        # A sliding window or a recurrent layer cannot be wound back.
        if not shared or any(type(layer) is not transformers.DynamicLayer for layer in self._cache.layers):
            self._cache, shared = None, 0
        elif shared < len(self._cached):
            self._cache.crop(shared - len(self._cached))
        self._cached = prompt[:shared]
        return prompt[shared:]

    def _logits_after(self, tokens: list[int]) -> torch.Tensor:
        given = torch.tensor([tokens], device=self._model.device)
        output = self._model(given, cache=self._cache, use_cache=True, logits_to_keep=1)
        self._cache, self._cached = output.cache, self._cached + tokens
        logits: torch.Tensor = output.logits[0, -1].float().cpu()
        return logits


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports Ctrl-C, and ends this process
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever the libraries print
    try:
        worker = Worker(sys.argv[1])
        print("{}", file=answers)
        for line in sys.stdin:
            print(json.dumps(worker.reply(**json.loads(line))), file=answers)
    except Exception as error:  # noqa: BLE001 - the libraries have many
        print(json.dumps({"error": " ".join(str(error).split())}), file=answers)


if __name__ == "__main__":
    main()
