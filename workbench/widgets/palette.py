"""Okabe and Ito's colours, which suit any colour vision, and two greys for lines and words."""

BLUE, VERMILION, GREEN = "#0072b2", "#d55e00", "#009e73"
PURPLE, ORANGE, SKY = "#cc79a7", "#e69f00", "#56b4e9"
INK, MUTED = "#333333", "#666666"
