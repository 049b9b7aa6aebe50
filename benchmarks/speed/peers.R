# Times one of R's packages on the CSV file on standard input. designs.py calls it.
# It prints the seconds and, for BayesFactor, the log Bayes factor and its relative error.

arguments <- commandArgs(trailingOnly = TRUE)
package <- arguments[1]
formulas <- lapply(arguments[2:3], as.formula)
family <- arguments[4]
wanted_error <- as.numeric(arguments[5])
set.seed(as.integer(arguments[6]))

suppressMessages(library(package, character.only = TRUE))
table <- read.csv(file("stdin"), stringsAsFactors = TRUE)
groups <- intersect(c("subject", "item"), names(table))
table[groups] <- lapply(table[groups], factor)

bayes_factor <- function(iterations) {
  each <- lapply(formulas, lmBF, data = table, whichRandom = groups, iterations = iterations,
                 progress = FALSE)
  extractBF(each[[1]] / each[[2]], logbf = TRUE)
}

if (package == "BayesFactor") {
  # A pilot run, which is not timed, says how many iterations the wanted error takes.
  pilot <- 10000
  iterations <- ceiling(pilot * (bayes_factor(pilot)$error / wanted_error)^2)
  seconds <- system.time(found <- bayes_factor(iterations))[["elapsed"]]
  cat(seconds, found$bf, found$error)
} else {
  # lme4 keeps a factor's slopes correlated unless the factor is given as a number.
  table$a <- as.numeric(table$a) - 1.5
  fit <- if (family == "gaussian") lmer else function(...) glmer(..., family = binomial)
  cat(system.time(suppressMessages(lapply(formulas, fit, data = table)))[["elapsed"]])
}
