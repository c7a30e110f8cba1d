"""Every command, from the shell to its files. Fits and trainings are cut short."""

from benchmarks._growth import inputs
from benchmarks._growth.inputs import written
from benchmarks._growth.row import Row

BRIEFLY = "--scale smoke --steps 20"

COMMANDS = {
    "demo": Row("Built in", 1, None, "demo"),
    "study": Row("`lyapunov` at `smoke` scale", 1, None, "study lyapunov --scale smoke"),
    "simulate": Row(
        "Barkley on n × 257, 1000 steps, 20 records", 17, 255,
        "simulate barkley --shape {n} 257 --steps 1000 --every 50",
    ),
    "fit": Row(
        "Barkley to 21 frames of n × 53, 10 iterations", 17, 47,
        "fit barkley in.npy --dx 0.1 --dt 0.12 --iterations 10",
        lambda n: written("in.npy", inputs.waves(n)),
    ),
    "maps": Row(
        "n frames of 65 × 63", 201, 1001, "maps in.tif --fps 500 --invert",
        lambda n: written("in.tif", inputs.fluorescence(n)),
    ),
    "train-restore": Row(
        "Barkley on n × 65, 20 steps", 33, 65,
        f"train restore --system barkley --shape {{n}} 65 {BRIEFLY}",
    ),
    "train-deformation": Row(
        "Muscle on n × 33, 20 steps", 33, 35, f"train deformation --shape {{n}} 33 {BRIEFLY}"
    ),
    "train-cross-estimate": Row(
        "Barkley on n × 65, 20 steps", 33, 65,
        f"train cross-estimate --system barkley --shape {{n}} 65 {BRIEFLY}",
    ),
    "train-depth": Row("n steps", 3, 51, "train depth --scale smoke --steps {n}"),
    "train-pairs": Row(
        "n frames of 65 × 63, 20 steps", 101, 501,
        f"train pairs --inputs in.npy --targets clean.npy {BRIEFLY}", inputs.write_pair,
    ),
    "train-denoise": Row(
        "n frames of 65 × 63, 20 steps", 151, 501, f"train denoise in.npy {BRIEFLY}",
        inputs.write_pair,
    ),
    "reconstruct": Row(
        "n frames of 65 × 63", 3, 201, "reconstruct model in.npy --units model",
        inputs.write_model_and_movie,
    ),
    "forecast": Row(
        "n frames of Lorenz-96 on 13 sites", 301, 1001, "forecast in.npy --dt 0.03",
        lambda n: written("in.npy", inputs.chaos(n)[:, 0]),
    ),
    "calibrate": Row("n points", 31, 1001, "calibrate in.csv", inputs.write_target),
    "track-spots": Row(
        "n frames of 511² with 522 spots", 3, 51, "track in",
        lambda n: written("in", inputs.spots(n)),
    ),
    "track-masks": Row(
        "n frames of 511² with 961 cells", 3, 21, "track in.tif",
        lambda n: written("in.tif", inputs.masks(n)),
    ),
    "track-3d": Row(
        "n frames from four cameras, 0.02 particles a pixel", 5, 9,
        "track 0.tif 1.tif 2.tif 3.tif --cameras 0.json 1.json 2.json 3.json", inputs.write_views,
    ),
    "link": Row(
        "101 frames of n points", 11, 1001, "link in.csv --max-step 4",
        lambda n: written("in.csv", inputs.tracks(n).drop(columns="particle")),
    ),
    "discover": Row(
        "n swings of 201 samples, `friction` alone", 1, 7,
        "discover in.csv --q q --p p --structure friction",
        lambda n: written("in.csv", inputs.swings(n)),
    ),
}  # fmt: skip
