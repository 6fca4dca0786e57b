"""The chat messages that speculative decoding is measured on."""

FUNCTION = '''def summarise_orders(orders, tax_rate=0.2):
    """Return the revenue, the tax and the best customer for a list of orders."""
    totals = {}
    skipped = 0
    for order in orders:
        if order.get("status") == "cancelled":
            skipped += 1
            continue
        amount = 0.0
        for item in order["items"]:
            price = item["unit_price"] * item["quantity"]
            if item.get("discount"):
                price -= price * item["discount"]
            amount += price
        customer = order["customer"].strip().lower()
        totals[customer] = totals.get(customer, 0.0) + amount

    if not totals:
        raise ValueError("there are no completed orders")

    revenue = sum(totals.values())
    best_customer = max(totals, key=totals.get)
    return {
        "revenue": round(revenue, 2),
        "tax": round(revenue * tax_rate, 2),
        "best_customer": best_customer,
        "customers": len(totals),
        "skipped": skipped,
    }'''

PARAGRAPH = (
    "Maria opened the bakery at five, as she had every morning for eleven years. The ovens were "
    "still warm from the night shift, and the first trays of rye were ready before the street "
    "lights went out. Her brother had warned her that a shop so far from the station would never "
    "pay its rent, but the nurses from the clinic came at six, the teachers at seven, and by nine "
    "there was seldom a loaf left. When the river flooded in March, Maria carried forty sacks of "
    "flour up the stairs alone and baked for the whole street on a borrowed stove. Nobody was "
    "charged that week. The council later offered her a larger place on the square, which she "
    "turned down, saying that her customers knew where to find her."
)

# With its instruction first, SmolLM2-1.7B copies the function unchanged, which flatters drafting.
EDITS = [
    f"```python\n{FUNCTION}\n```\n\n"
    "Rewrite this function with the variable `totals` renamed to `spending`.",
    "Copy this paragraph word for word, but replace the name Maria with Elena.\n\n" + PARAGRAPH,
]

QUESTIONS = [
    "Why is the sky blue?",
    "I have a job interview tomorrow and I am nervous. What should I do tonight?",
    "Write the opening of a story about a lighthouse keeper.",
    "What is the difference between a process and a thread?",
    "Suggest a weekend in Lisbon for someone who likes food and walking.",
    "How did the printing press change Europe?",
]
