from nsai.abduction import KnowledgeBase


class OrderSlip(KnowledgeBase):
    symbols = range(1, 10)

    def deduce(self, reading):
        quantity, price = reading
        return quantity * price
