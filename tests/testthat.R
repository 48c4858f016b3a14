library(testthat)
library(smiDE)

test_check("smiDE")
