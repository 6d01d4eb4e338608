"""A quote from two look-ups that run at once, and a discount that may be skipped."""

from dataclasses import dataclass
from typing import assert_type

from noetic import AgentHarness, run_code
from noetic.patterns import Results, node, workflow_graph


@dataclass
class Order:
    kettles: int
    abroad: bool


@run_code
def price(order: Order) -> float:
    return 30.0 * order.kettles


@run_code
def postage(order: Order) -> float:
    return 15.0 if order.abroad else 5.0


@run_code
def tenth(amount: float) -> float:
    return amount / 10


goods = node("goods", price)
post = node("post", postage)
discount = node(
    "discount", tenth, after=[goods], input=lambda r: r[goods], when=lambda r: r[goods] > 100
)


def total(results: Results[Order]) -> float:
    assert_type(results[discount], float | None)
    return results[goods] + results[post] - (results[discount] or 0)


quote = workflow_graph([goods, post, discount], output=total)

for order in (Order(1, abroad=False), Order(5, abroad=True)):
    print(order, AgentHarness().run_sync(quote, order))
