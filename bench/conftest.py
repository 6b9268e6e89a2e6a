from pathlib import Path

import pytest

from bench.engines import ENGINES, Engine
from bench.workload import SETTINGS, Setting, select


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("jitgrad's benchmarks")
    group.addoption("--engine", choices=ENGINES, default="jitgrad")
    group.addoption("--size", choices=SETTINGS, default="small")
    group.addoption("--suite", default="gradients")
    group.addoption("--only", default="", help="workloads or families, separated by commas")
    group.addoption("--records", type=Path, help="a folder for each workload's times and answer")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    workloads = select(metafunc.config.option.suite, metafunc.config.option.only)
    metafunc.parametrize("workload", workloads, ids=[workload.name for workload in workloads])


@pytest.fixture(scope="session")
def setting(pytestconfig: pytest.Config) -> Setting:
    return SETTINGS[pytestconfig.option.size]


@pytest.fixture(scope="session")
def engine(pytestconfig: pytest.Config, setting: Setting) -> Engine:
    return ENGINES[pytestconfig.option.engine](setting.on_gpu)
