"""Ships a log whose spool may be lost with the agent. The server keeps the place to go on from."""

import base64
import logging
import zlib

from pydantic import BaseModel

from agents import clock, member_ids
from agents.logs.lines import LineAssembler, Pending
from agents.logs.shipper import LogShipper, Progress
from agents.protocol import LogBatch, LogReceipt
from agents.server import ServerError

log = logging.getLogger(__name__)


class _Mark(BaseModel):
    bookmark: str = ""
    pending: dict[int, Pending] = {}


class ResumingShipper(LogShipper):
    """Each record of its spool must hold at most one line of output, and its folder must begin empty."""

    # So little always fits in one batch, and so a mark is stored together with all the lines that it covers.
    _read_bytes = 128 * 2**10

    def resume(self) -> bytes:
        """Before `start`, for a log that an earlier agent began. Waits for the server, and gives the last bookmark."""
        receipt, mark = self._ask(), _Mark()
        try:
            if receipt.mark:
                mark = _Mark.model_validate_json(zlib.decompress(self._seal.open(base64.b64decode(receipt.mark))))
        except (ValueError, zlib.error):
            log.warning(
                "Cannot read how far the log of member %s had come. Lines may repeat.",
                self._member_id,
                extra=member_ids.of_member(self._member_id),
            )
        self._origin = Progress(lines=receipt.stored, pending=mark.pending)
        self.wanted = self.wanted and not receipt.capped
        return bytes.fromhex(mark.bookmark)

    def _ask(self) -> LogReceipt:
        pauses = clock.backoff()
        while not self._abandoned.is_set():
            try:
                return self._server.send_log(self._member_id, LogBatch(offset=0))
            except ServerError as error:
                if error.final:
                    break
            self._abandoned.wait(next(pauses))
        return LogReceipt(stored=0, capped=True)

    def _mark(self, bookmark: bytes, assemblers: dict[int, LineAssembler]) -> str:
        mark = _Mark(bookmark=bookmark.hex(), pending={stream: it.pending for stream, it in assemblers.items()})
        # It may hold the beginning of a secret.
        return base64.b64encode(self._seal.close(zlib.compress(mark.model_dump_json().encode(), 1))).decode()
