"""The connector's half in the scheduler, which decides what is offered and claimed."""

import dataclasses
import hashlib
import secrets
from typing import Any

from npulink.vllm._messages import Load, Step, Ticket


class Scheduler:
    def __init__(self, block_tokens: int) -> None:
        #: The workers report these two once they have started.
        self.ranks: list[tuple[str, int]] = []
        self.format: dict[str, str] = {}
        self._block_tokens = block_tokens
        self._step = Step()
        # These requests have yet to load, each with the reason why it cannot, if any.
        self._waiting: dict[str, str] = {}

    def add(self, request: Any) -> None:
        params = request.kv_transfer_params
        if not params or not params.get("do_remote_prefill"):
            return
        try:
            ticket = Ticket.parse(params.get("npulink"))
            self._step.reservations[request.request_id] = ticket
            self._check(ticket, request)
            self._waiting[request.request_id] = ""
        except ValueError as refusal:
            self._waiting[request.request_id] = str(refusal)

    def tokens_to_load(self, request: Any, computed: int) -> int:
        if request.request_id not in self._waiting:
            return 0
        return max(int(request.num_prompt_tokens) - computed, 0)

    def allocated(self, request: Any, blocks: list[int], tokens: int) -> None:
        # A request that is preempted later computes its cache again.
        refusal = self._waiting.pop(request.request_id, None)
        if refusal is None:
            return
        if tokens == 0:
            self._step.releases.append(request.request_id)
            return
        skipped = (request.num_prompt_tokens - tokens) // self._block_tokens
        self._step.loads[request.request_id] = Load(
            blocks[skipped:self._prompt_blocks(request)], skipped, refusal)

    def finished(self, request: Any, blocks: list[int], completed: bool) -> dict[str, Any] | None:
        """Gives the parameters for decode, if the blocks are offered and so must be kept."""
        if self._waiting.pop(request.request_id, None) is not None:
            self._step.releases.append(request.request_id)
        params = request.kv_transfer_params
        if not (params and params.get("do_remote_decode") and completed):
            return None
        # A retry under the same request id gets a new key, and so never an earlier attempt's bytes.
        key = f"{secrets.token_hex(16)}-{self._digest(request)}"
        self._step.offers[request.request_id] = key, blocks[:self._prompt_blocks(request)]
        return {"do_remote_prefill": True, "do_remote_decode": False,
                "npulink": dataclasses.asdict(Ticket(key, self.ranks, self.format))}

    def take_step(self) -> Step:
        step, self._step = self._step, Step()
        return step

    def _check(self, ticket: Ticket, request: Any) -> None:
        for name, own in self.format.items():
            if ticket.format.get(name) != own:
                raise ValueError(f"{name} is {own!r} here, but {ticket.format.get(name)!r} on "
                                 "prefill; start the two engines alike")
        if not ticket.key.endswith(f"-{self._digest(request)}"):
            raise ValueError("prefill computed another prompt, or used another adapter or salt")

    def _digest(self, request: Any) -> str:
        """It is part of the key, so no request can put another prompt's blocks in the cache."""
        adapter = request.lora_request and request.lora_request.lora_name
        media = [feature.identifier for feature in request.mm_features or []]
        inputs = (sorted(self.format.items()), list(request.prompt_token_ids or []), adapter,
                  request.cache_salt, media)
        digest = hashlib.sha256(repr(inputs).encode())
        if request.prompt_embeds is not None:
            digest.update(request.prompt_embeds.float().numpy().tobytes())
        return digest.hexdigest()[:32]

    def _prompt_blocks(self, request: Any) -> int:
        return -(-int(request.num_prompt_tokens) // self._block_tokens)
