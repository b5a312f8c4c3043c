from projects.errors import Refusal


class NeverFits(Refusal):
    code = "never_fits"
    status = 422


class AlreadyEnded(Refusal):
    code = "already_ended"


class StaleSync(Refusal):
    code = "stale_sync"


class InventoryNeeded(Refusal):
    code = "inventory_needed"


class GpuElsewhere(Refusal):
    code = "gpu_elsewhere"


class Overbooked(Refusal):
    code = "overbooked"


class OverQuota(Refusal):
    code = "over_quota"


class BudgetExceeded(Refusal):
    code = "budget_exceeded"


class CannotExtend(Refusal):
    code = "cannot_extend"


class NoGateway(Refusal):
    code = "no_gateway"
    status = 503


class NotServing(Refusal):
    code = "not_serving"
    status = 503


class CannotEnter(Refusal):
    code = "cannot_enter"


class CannotMove(Refusal):
    code = "cannot_move"
