# grf's causal forest with its defaults: centring, out-of-bag effects and their variances.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
threads <- as.integer(arguments[3])
x <- as.matrix(data[grep("^x", names(data))])
invisible(loadNamespace("grf"))

seconds <- system.time({
  forest <- grf::causal_forest(
    x, data$y, data$d,
    clusters = data$cluster, num.trees = 2000, num.threads = threads, seed = 1
  )
  effects <- predict(forest, estimate.variance = TRUE, num.threads = threads)
})[["elapsed"]]
average <- grf::average_treatment_effect(forest)
ends <- average[["estimate"]] + qnorm(c(0.025, 0.975)) * average[["std.err"]]

write.csv(
  data.frame(
    estimate = effects$predictions, std_error = sqrt(effects$variance.estimates),
    ate_low = ends[1], ate_high = ends[2], seconds
  ),
  arguments[2], row.names = FALSE
)
