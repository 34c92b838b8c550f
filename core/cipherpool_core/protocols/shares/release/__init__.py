"""The release step, in which the two servers work out the answer from their shares of the totals, and open only that.

It is Yao's protocol: the key server garbles a circuit, the evaluator evaluates it, and each sends the recipients its
share of the output bits. Neither learns a total, a comparison or the answer.
"""
