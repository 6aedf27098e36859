"""The operator's prices for compute. They apply when cost is read, so a change reprices the past too."""

from decimal import Decimal

from django.db import transaction

from core import audit
from core.audit import Actor
from core.errors import NotFound
from diagnostics.reports.models import Price

HOUR = 3600


class PriceList:
    def __init__(self) -> None:
        self._rates = {
            price.provider_type: [
                float(rate) / HOUR
                for rate in (price.usd_per_hour, price.usd_per_core_hour, price.usd_per_gib_hour)
            ]
            for price in Price.objects.all()
        }

    def usd(
        self, provider_type: str, seconds: float, core_seconds: float, gib_seconds: float
    ) -> float | None:
        """None for a provider with no price."""
        rates = self._rates.get(provider_type) or self._rates.get(Price.DEFAULT)
        return rates[0] * seconds + rates[1] * core_seconds + rates[2] * gib_seconds if rates else None


@transaction.atomic
def set_price(provider_type: str, *, actor: Actor, **rates: Decimal) -> Price:
    """Replaces the whole price: a rate that is not given is zero."""
    price = Price(provider_type=provider_type, **rates)
    price.save()
    audit.record(actor, "price.set", price)
    return price


@transaction.atomic
def remove_price(provider_type: str, *, actor: Actor) -> None:
    price = Price.objects.filter(provider_type=provider_type).first()
    if price is None:
        raise NotFound("No such price.")
    audit.record(actor, "price.removed", price)
    price.delete()
