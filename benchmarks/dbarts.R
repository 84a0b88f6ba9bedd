# A T-learner from dbarts::bart: one fit to each arm, predicting for every row.
# With the argument "s", an S-learner: one fit, with the treatment as a covariate.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
x <- as.matrix(data[grep("^x", names(data))])
invisible(loadNamespace("dbarts"))

# With no further numbers, dbarts keeps its defaults.
extras <- arguments[-(1:3)]
settings <- as.list(as.integer(extras[extras != "s"]))
names(settings) <- c("ntree", "nskip", "ndpost", "keepevery", "nchain", "nthread")[seq_along(settings)]

posterior <- function(x, y, new_x) {
  do.call(dbarts::bart, c(list(x, y, new_x, verbose = FALSE), settings))$yhat.test
}

set.seed(1)
seconds <- system.time({
  if ("s" %in% extras) {
    both <- posterior(cbind(x, d = data$d), data$y, rbind(cbind(x, d = 0), cbind(x, d = 1)))
    arms <- lapply(0:1, function(arm) both[, arm * nrow(x) + seq_len(nrow(x))])
  } else {
    arms <- lapply(0:1, function(arm) posterior(x[data$d == arm, ], data$y[data$d == arm], x))
  }
  draws <- arms[[2]] - arms[[1]]
  bounds <- apply(draws, 2, quantile, c(0.025, 0.975))
})[["elapsed"]]
ends <- quantile(rowMeans(draws), c(0.025, 0.975), names = FALSE)

write.csv(
  data.frame(
    estimate = colMeans(draws), conf_low = bounds[1, ], conf_high = bounds[2, ],
    ate_low = ends[1], ate_high = ends[2], seconds
  ),
  arguments[2], row.names = FALSE
)
