import pandas as pd
import pytest

from hrleval.analysis.study.didrive import find_result_files, load_result_files

HEADER = "start,end,weather,reward,success,collided,timecost\n"


def write(path, *successes, end=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [f"{i // 2},9,1,12.5,{won},False,300\n" for i, won in enumerate(successes)]
    path.write_text(HEADER + "".join(lines) + end)


def load(folder):
    return load_result_files(find_result_files([folder]))


def test_a_folder_of_results_gives_the_gathered_table(cli, tmp_path):
    write(tmp_path / "eval/FullTown01-v1_seed0.csv", True, True, False, False)
    write(tmp_path / "eval/FullTown01-v1_seed1.csv", True, True, True, True, end="7,9,1,3.5,Tr")
    write(tmp_path / "eval/NoCrashTown01_noweather_dense_seed0.csv", True, True, False)
    (tmp_path / "eval/losses.csv").write_text("step,loss\n1,2\n")
    (tmp_path / "eval/losses_seed0.csv").write_text("step,loss\n1,2\n")
    code, out, _ = cli("command=report runs=eval")
    assert code == 0
    table = out.partition("By suite")[2].splitlines()
    assert all(cell in table[3] for cell in ("FullTown01-v1", "6/8", "75.0% ± 35.4", "0,1"))
    assert all(cell in table[4] for cell in ("NoCrashTown01_noweather_dense", "67%", "2/3"))
    assert "unfinished last line" in out
    assert "losses_seed0.csv' has no header" in out


def test_folders_are_contenders_whose_episodes_are_paired_by_route(tmp_path):
    write(tmp_path / "a/eval/Turn_seed0.csv", True, False, True)
    write(tmp_path / "b/eval/Turn_seed0.csv", False, False, False)
    (a, b), _ = load(tmp_path)
    assert [run.manifest.config["method"] for run in (a, b)] == ["a/eval", "b/eval"]
    assert a.episodes["seed"].tolist() == b.episodes["seed"].tolist()
    assert a.episodes["seed"].is_unique


def test_a_file_that_went_through_a_spreadsheet_gives_the_same_rows(tmp_path):
    write(path := tmp_path / "Turn_seed0.csv", True, False)
    [clean], _ = load(tmp_path)
    text = path.read_text().upper().replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    path.write_text(text.rstrip(), "utf-8-sig")
    [saved], notes = load(tmp_path)
    pd.testing.assert_frame_equal(saved.episodes, clean.episodes)
    assert not notes


@pytest.mark.parametrize(
    ("successes", "cause"), [(("maybe", True), "line 2: success is 'maybe'"), ((), "no episodes")]
)
def test_a_damaged_file_is_skipped_with_its_cause(tmp_path, successes, cause):
    write(tmp_path / "Turn_seed0.csv", *successes)
    results, [note] = load(tmp_path)
    assert not results
    assert cause in note
