"""The training flags of the RefineDet-Mxnet port that this package renames or does not need."""

PORT_ALIASES = {"--train-path": "--data", "--val-path": "--val-data", "--end-epoch": "--epochs"}

# Each flag, with the reason that it is not needed.
PORT_OBSOLETE_FLAGS = {
    flag: reason
    for flags, reason in {
        "--num-class --num-example --label-width --train-list --val-list": "this is read from the data",
        "--mean-r --mean-g --mean-b": "the means are those of the initial weights",
        "--prefix --log": "the run's files are written to the directory --out",
        "--begin-epoch": "--resume finds where the run stopped",
        "--frequent --monitor --pattern": "progress is logged every ten seconds",
        "--overlap --force --use-difficult --voc07": "validation follows the data set's own rules",
    }.items()
    for flag in flags.split()
}
