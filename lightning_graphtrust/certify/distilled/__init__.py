"""An edge-free student, with the neighbours' votes where it is unsure.

With r flips an attacker can isolate any node of degree r or less, so there no graph model can certify more than an
edge-free one gets right. The graph is therefore used mainly in training, where it teaches the student (after Zhang et
al., GLNN, ICLR 2022).
"""
