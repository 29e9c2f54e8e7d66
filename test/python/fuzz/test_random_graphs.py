import pytest

from fuzz import graphs


@pytest.mark.parametrize("seed", [*range(60), 190, 295])
def test_on_the_cpu(seed):
    graphs.check(seed)


@pytest.mark.parametrize("seed", range(101, 104))
def test_on_a_gpu(gpu_target, seed):
    graphs.check(seed, gpu_target.name)
