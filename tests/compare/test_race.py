import runpy
from pathlib import Path

RACE = Path(__file__).parents[2] / "benchmarks" / "race.py"


def test_the_race_reports_the_solved_the_unsolved_and_the_unable(tmp_path):
    flags = ["--envs", "CartPole-v1", "Pendulum-v1", "--algos", "boost", "dqn", "--seeds", "1", "--steps", "1200"]
    race = runpy.run_path(str(RACE))
    race["COURSES"]["CartPole-v1"] = race["Course"](threshold=20, screen=10, interval=500)
    assert race["main"]([*flags, "--out", str(tmp_path), "--picture", str(tmp_path / "race.png")]) == 0

    table = (tmp_path / "race.md").read_text()
    rows = [[cell.strip() for cell in line.split("|")[1:5]] for line in table.splitlines()[2:5]]
    assert rows == [
        ["CartPole-v1 to 20", "boost", "1/1", "504"],
        ["CartPole-v1 to 20", "dqn", "0/1", "unsolved"],
        ["Pendulum-v1 to -200", "boost", "0/1", "unsolved"],
    ]
    assert "dqn cannot take Pendulum-v1" in table and (tmp_path / "race.png").exists()
