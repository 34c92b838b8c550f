"""The datasets that owners offer under rules, and the studies that an analyst drafts from them."""
