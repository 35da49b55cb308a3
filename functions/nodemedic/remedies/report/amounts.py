"""The report's numbers and sums of money, in words."""

from nodemedic.remedies.report.answer import Money

UNKNOWN = "unknown"


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.001 else "0"


def dollars(usd: float) -> str:
    return f"${usd:,.0f}" if abs(usd) >= 100 else f"${usd:.2f}"


def money(amount: Money) -> str:
    return UNKNOWN if amount.usd is None else dollars(amount.usd)


def at_least(amount: Money) -> str:
    is_partial = amount.usd is None and amount.known_usd
    return f"at least {dollars(amount.known_usd)}" if is_partial else ""


def best_known(amount: Money) -> str:
    return at_least(amount) or money(amount)


def cents(amount: Money) -> str:
    text = f"${amount.known_usd:,.2f}"
    return text if amount.usd is not None else f"at least {text}" if amount.known_usd else UNKNOWN
