"""Estimates pi on a Dask cluster. For many machines, give Client their scheduler's address instead."""

import numpy as np
from distributed import Client, LocalCluster

import octoflow

SOURCE = """
kernel is_inside(points: [float]) -> bool
  let i = thread_id()
  return points[i, 0] * points[i, 0] + points[i, 1] * points[i, 1] <= 1
end

fn count_inside(points)
  return sum(is_inside(points, grid=shape(points)[0]))
end
"""
PARTS, POINTS = 8, 250_000


def random_points(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random((POINTS, 2))


if __name__ == "__main__":
    module = octoflow.compile(SOURCE)
    with (
        LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        counts = client.map(module.count_inside, client.map(random_points, range(PARTS)))
        print(f"pi is about {4 * sum(client.gather(counts)) / (PARTS * POINTS)}")
