# R's survey package, for benchmarks/designs.py. Each line has an estimate and its standard error.
suppressMessages(library(survey))
options(survey.lonely.psu = "adjust", digits = 12)
say <- function(found) cat(coef(found)[1], SE(found)[1], "\n")

say(svytotal(~y0, svydesign(~1, strata = ~size, fpc = ~firms, data = read.csv("firms.csv"))))
pupils <- transform(read.csv("pupils.csv"), id = seq_along(school))
say(svymean(~y0, svydesign(~school + id, fpc = ~schools + pupils, data = pupils)))

people <- read.csv("survey.csv")
clustered <- function(rows) svydesign(~district, strata = ~region, weights = ~w, data = rows)
say(svymean(~y, clustered(people)))
say(svymean(~y, clustered(transform(people, region = ifelse(district == 0, 3, region)))))
say(svycontrast(svyby(~y, ~kind, clustered(people), svymean, covmat = TRUE), c(-1, 1)))

totals <- c(`(Intercept)` = 500, ageold = 150, ageyoung = 150, sexm = 250)
polls <- read.csv("polls.csv")
means <- lapply(split(polls, polls$wave), function(rows) {
  design <- svydesign(~1, weights = rep(1, nrow(rows)), data = rows)
  svymean(~y0, calibrate(design, ~age + sex, totals, calfun = "raking", epsilon = 1e-10))
})
say(means[[1]])
cat(coef(means[[2]]) - coef(means[[1]]), sqrt(SE(means[[1]])^2 + SE(means[[2]])^2), "\n")
