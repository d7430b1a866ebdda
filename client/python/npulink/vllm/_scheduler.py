"""The connector's half in the scheduler, which decides what is offered and claimed."""

import dataclasses
import hashlib
import re
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

from npulink.vllm._messages import Blocks, Load, Step, Ticket

_REMEMBERED_KEYS = 16384
# vLLM puts this in the place of a block that lies behind a sliding window.
_NULL_BLOCK = 0


class GroupShape(NamedTuple):
    block_tokens: int
    #: For a group of recurrent states, so many scratch blocks follow the state's own.
    scratch_blocks: int | None


class Scheduler:
    def __init__(self, groups: Sequence[GroupShape], keeps_all_tokens: bool) -> None:
        #: The workers report these two once they have started.
        self.stages: list[list[tuple[str, int]]] = []
        self.format: dict[str, str] = {}
        self._groups = groups
        # Decode runs the prompt's last token itself. A state or a window cannot be wound back for
        # that, so prefill must stop before it.
        self._held_back = 0 if keeps_all_tokens else 1
        self._step = Step()
        # These requests have yet to load, each with the reason why it cannot, if any.
        self._waiting: dict[str, str] = {}
        self._to_offer: set[str] = set()
        self._used_keys: dict[str, None] = {}

    def add(self, request: Any) -> None:
        params = request.kv_transfer_params or {}
        if params.get("do_remote_prefill"):
            self._expect(request, params.get("npulink"))
        elif params.get("do_remote_decode") and self._shorten(request):
            self._to_offer.add(request.request_id)

    def tokens_to_load(self, request: Any, computed: int) -> int:
        if request.request_id not in self._waiting:
            return 0
        return max(self._remote_tokens(request) - computed, 0)

    def allocated(self, request: Any, blocks: Sequence[list[int]], tokens: int) -> None:
        # A request that is preempted later computes its cache again.
        refusal = self._waiting.pop(request.request_id, None)
        if refusal is None:
            return
        if tokens == 0:
            self._step.releases.append(request.request_id)
            return
        end = self._remote_tokens(request)
        self._step.loads[request.request_id] = Load(self._between(blocks, end - tokens, end),
                                                    refusal)

    def finished(self, request: Any, blocks: Sequence[list[int]],
                 completed: bool) -> tuple[bool, dict[str, Any] | None]:
        """Gives whether the blocks are offered and so must be kept, and what to tell decode."""
        if self._waiting.pop(request.request_id, None) is not None:
            self._step.releases.append(request.request_id)
        offered = request.request_id in self._to_offer
        self._to_offer.discard(request.request_id)
        if not (completed and (request.kv_transfer_params or {}).get("do_remote_decode")):
            return False, None
        params: dict[str, Any] = {"do_remote_prefill": offered, "do_remote_decode": False}
        if offered:
            # A retry under the same request id gets a new key, and so never an earlier one's bytes.
            # The end of the id is for operators, who look a hand-over up by it.
            key = "-".join([re.sub(r"[^!-~]", "_", request.request_id[-44:]), secrets.token_hex(16),
                            self._digest(request, request.num_prompt_tokens)])
            self._step.offers[request.request_id] = key, self._between(
                blocks, 0, request.num_prompt_tokens)
            params["npulink"] = dataclasses.asdict(Ticket(key, self.stages, self.format))
        return offered, params

    def take_step(self) -> Step:
        step, self._step = self._step, Step()
        return step

    def _expect(self, request: Any, value: Any) -> None:
        try:
            ticket = Ticket.parse(value)
            # A request's other samples, or a router's retry, compute what the prefix cache lacks.
            if ticket.key in self._used_keys:
                return
            self._used_keys[ticket.key] = None
            if len(self._used_keys) > _REMEMBERED_KEYS:
                del self._used_keys[next(iter(self._used_keys))]
            self._step.reservations[request.request_id] = ticket
            self._check(ticket, request)
            self._waiting[request.request_id] = ""
        except ValueError as refusal:
            self._waiting[request.request_id] = str(refusal)

    def _shorten(self, request: Any) -> bool:
        """Takes off the prompt what prefill must not compute. The result is False if it cannot."""
        if not self._held_back:
            return True
        tokens = self._remote_tokens(request)
        ends_in_media = any(media.mm_position.offset + media.mm_position.length > tokens
                            for media in request.mm_features or [])
        if (tokens == 0 or ends_in_media or request.prompt_embeds is not None
                or request.skip_reading_prefix_cache):
            return False
        # The samples of one request may share their list.
        request.prompt_token_ids = request.prompt_token_ids[:tokens]
        del request._all_token_ids[tokens:]
        request.num_prompt_tokens, request.max_tokens = tokens, 1
        return True

    def _check(self, ticket: Ticket, request: Any) -> None:
        for name, own in self.format.items():
            if ticket.format.get(name) != own:
                raise ValueError(f"{name} is {own!r} here, but {ticket.format.get(name)!r} on "
                                 "prefill; start the two engines alike")
        if not ticket.key.endswith(f"-{self._digest(request, self._remote_tokens(request))}"):
            raise ValueError("prefill computed another prompt, or used another adapter or salt")

    def _digest(self, request: Any, tokens: int) -> str:
        """It is part of the key, so no request can put another prompt's blocks in the cache."""
        adapter = request.lora_request and request.lora_request.lora_name
        media = [feature.identifier for feature in request.mm_features or []]
        inputs = (sorted(self.format.items()), list(request.prompt_token_ids or [])[:tokens],
                  adapter, request.cache_salt, media)
        digest = hashlib.sha256(repr(inputs).encode())
        if request.prompt_embeds is not None:
            digest.update(request.prompt_embeds.float().numpy().tobytes())
        return digest.hexdigest()[:32]

    def _remote_tokens(self, request: Any) -> int:
        return int(request.num_prompt_tokens) - self._held_back

    def _between(self, blocks: Sequence[list[int]], first: int, end: int) -> list[Blocks]:
        """Gives each group's blocks for those tokens."""
        chosen = []
        for group, ids in zip(self._groups, blocks):
            if group.scratch_blocks is not None:
                chosen.append(Blocks([ids[max(len(ids) - group.scratch_blocks - 1, 0)]], 0))
                continue
            held = ids[:-(-end // group.block_tokens)]
            skipped = max(first // group.block_tokens, held.count(_NULL_BLOCK))
            chosen.append(Blocks(held[skipped:], skipped))
        return chosen
