"""Feedback for a trained network, placed by transfer entropy and weighted by evolution."""

from dynax.feedback._controls import matching_width, random_links, shuffle_links
from dynax.feedback._evolve import Evolved, evolve_feedback
from dynax.feedback._genetic import Breeding, Champions, evolve
from dynax.feedback._links import Links, UnitEntropies, select_links
from dynax.feedback._network import FeedbackNetwork, unit_series
from dynax.feedback._shannon import shannon_entropy
from dynax.feedback._transfer import transfer_entropy, unit_entropies
from dynax.feedback._units import Network

__all__ = [
    "Breeding",
    "Champions",
    "Evolved",
    "FeedbackNetwork",
    "Links",
    "Network",
    "UnitEntropies",
    "evolve",
    "evolve_feedback",
    "matching_width",
    "random_links",
    "select_links",
    "shannon_entropy",
    "shuffle_links",
    "transfer_entropy",
    "unit_entropies",
    "unit_series",
]
