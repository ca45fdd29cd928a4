# R's survey package, for benchmarks/replicates.py. Reads sample.csv and margins.csv.
suppressMessages(library(survey))
set.seed(0)
args <- commandArgs(trailingOnly = TRUE)
poll <- read.csv("sample.csv")
counts <- read.csv("margins.csv")
variables <- unique(counts$variable)
margins <- lapply(variables, function(v) setNames(counts[counts$variable == v, -1], c(v, "Freq")))
raked <- function(design) {
  rake(design, lapply(variables, reformulate), margins, list(maxit = 100, epsilon = 1e-7, verbose = FALSE))
}
bootstrap <- function(design, n) as.svrepdesign(design, "subbootstrap", replicates = n, mse = TRUE)

if (args[1] == "speed") {
  design <- svydesign(~1, weights = rep(1, nrow(poll)), data = poll)
  cat(system.time(raked(bootstrap(design, 200)))[["elapsed"]])
} else {
  strata <- if (nzchar(args[3])) reformulate(args[3])
  design <- svydesign(reformulate(args[2]), strata = strata, weights = ~pw, data = poll)
  ours <- svrepdesign(data = poll, weights = ~weight, repweights = "^weight_[0-9]+$",
                      type = "bootstrap", combined.weights = TRUE, mse = TRUE)
  # rake() stops at a replicate that lacks a level, so those few are left out.
  theirs <- bootstrap(design, 2000)
  whole <- apply(weights(theirs, "analysis"), 2, function(w) all(sapply(poll[variables], function(v) all(tapply(w, v, sum) > 0))))
  theirs <- svrepdesign(data = poll, weights = ~pw, repweights = weights(theirs, "analysis")[, whole],
                        type = "bootstrap", combined.weights = TRUE, mse = TRUE)
  cat(sapply(list(ours, raked(theirs), raked(design)), function(d) SE(svymean(~api00, d))))
}
