"""R's fixest as a peer."""

import pathlib
import subprocess
import tempfile

import numpy as np

SCRIPT = """
suppressMessages(library(fixest))
setFixest_nthreads(0); setFixest_notes(FALSE)
file <- file("{data}", "rb")
column <- function(i) readBin(file, "double", {n})
data <- as.data.frame(c(lapply(1:({p} + 1), column), lapply(1:{labels}, function(i) as.integer(column(i)))))
names(data) <- c(paste0("x", 1:{p}), "y", paste0("id", 1:{labels}))
model <- as.formula(paste("y ~", paste0("x", 1:{p}, collapse = " + "), "{effects}"))
run <- function() system.time(fit <<- feols(model, data, vcov = {vcov}))[["elapsed"]]
first <- run()
cat(format(c(if (first > 4) first else median(replicate(3, run())), coef(fit), se(fit)), digits = 17))
"""


PATIENCE = 40
"""Seconds after which a peer is stopped."""


def fixest(X, y, labels, effects, vcov):
    """Seconds, as R measures them with the data loaded, and the answer. Labels are id1, id2 and so on."""
    with tempfile.TemporaryDirectory() as folder:
        data, script = pathlib.Path(folder, "data"), pathlib.Path(folder, "fit.R")
        with data.open("wb") as file:
            for column in (*X.T, y, *labels):
                column.astype(float).tofile(file)
        sizes = {"n": len(X), "p": X.shape[1], "labels": len(labels)}
        script.write_text(SCRIPT.format(data=data, effects=effects, vcov=vcov, **sizes))
        run = subprocess.run(["Rscript", script], capture_output=True, check=True, timeout=PATIENCE)
    numbers = np.array(run.stdout.split(), float)
    return numbers[0], np.split(numbers[1:], 2)
