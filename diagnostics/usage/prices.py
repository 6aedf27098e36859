from decimal import Decimal

lazy import genai_prices

from diagnostics.models import Receipt

# OpenTelemetry's names for providers that the price list spells differently.
PRICE_LIST_NAMES = {"x_ai": "x-ai", "xai": "x-ai", "unknown": None}


def estimate(receipt: Receipt) -> Decimal | None:
    """The list price of one request when it was made, or None if its provider or model is not listed.

    Prices rise in tiers with a request's size, so an estimate cannot be made from sums later.
    """
    read, written = receipt.cache_read_tokens or 0, receipt.cache_write_tokens or 0
    usage = genai_prices.Usage(
        input_tokens=(receipt.input_tokens or 0) + read + written,
        output_tokens=receipt.output_tokens,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
    provider = PRICE_LIST_NAMES.get(receipt.provider, receipt.provider)
    try:
        return genai_prices.calc_price(
            usage, receipt.model, provider_id=provider, genai_request_timestamp=receipt.at
        ).total_price
    except LookupError, ValueError:
        return None
