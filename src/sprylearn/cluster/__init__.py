"""Clustering: k-means, hierarchies, and the choice of the number of clusters."""

from sprylearn.cluster._agglomerative import AgglomerativeClustering
from sprylearn.cluster._hierarchy import cut_tree, linkage
from sprylearn.cluster._kmeans import KMeans
from sprylearn.cluster._n_clusters_selection import choose_n_clusters

__all__ = ["AgglomerativeClustering", "KMeans", "choose_n_clusters", "cut_tree", "linkage"]
