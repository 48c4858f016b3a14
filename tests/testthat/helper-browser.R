# Drives a headless Chromium through ChromeDriver's WebDriver protocol, on a port of this machine.

# Returns functions that act on the browser, which ends with `env`. Downloads go to the folder `downloads`.
local_browser <- function(env = parent.frame()) {
  skip_on_cran()
  skip_if_not_installed("curl")
  skip_if_not_installed("processx")
  programs <- Sys.which(c("chromedriver", "chromium"))
  skip_if_not(all(nzchar(programs)), "Chromium is not installed, with its driver")
  folder <- withr::local_tempdir(.local_envir = env)
  log <- file.path(folder, "driver.log")
  driver <- processx::process$new(programs[[1]], "--port=0", stdout = log, stderr = "2>&1", cleanup_tree = TRUE)
  withr::defer(driver$kill_tree(), env)
  port <- wait_for(function() {
    lines <- grep("started successfully on port", readLines(log, warn = FALSE), value = TRUE)
    if (length(lines) > 0) gsub("\\D", "", lines[1])
  })

  request <- function(path, body = NULL, method = "POST") {
    handle <- curl::new_handle(customrequest = method, noproxy = "*", timeout = 120)
    if (method == "POST") {
      json <- if (is.null(body)) "{}" else jsonlite::toJSON(body, auto_unbox = TRUE)
      curl::handle_setheaders(curl::handle_setopt(handle, postfields = json), `Content-Type` = "application/json")
    }
    response <- curl::curl_fetch_memory(paste0("http://127.0.0.1:", port, "/session", path), handle)
    value <- jsonlite::parse_json(iconv(list(response$content), "UTF-8", "UTF-8"), simplifyVector = TRUE)$value
    if (response$status_code != 200) stop(value$message, call. = FALSE)
    value
  }
  flags <- c(
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage",
    paste0("--user-data-dir=", file.path(folder, "profile")),
    # Chromium does not start as root with its sandbox.
    if (Sys.info()[["effective_user"]] == "root") "--no-sandbox"
  )
  session <- request("", list(capabilities = list(alwaysMatch = list(
    `goog:chromeOptions` = list(binary = programs[[2]], args = flags), `goog:loggingPrefs` = list(browser = "SEVERE")
  ))))$sessionId
  send <- function(path, ...) request(paste0("/", session, path), ...)
  withr::defer(send("", method = "DELETE"), env)
  browser_actions(send, file.path(folder, "downloads"))
}

browser_actions <- function(send, downloads) {
  devtools <- function(command, ...) send("/goog/cdp/execute", list(cmd = command, params = list(...)))
  run <- function(script, ...) send("/execute/sync", list(script = script, args = list(...)))
  find <- function(using, value) paste0("/element/", send("/element", list(using = using, value = value))[[1]])
  until <- function(condition) wait_for(function() if (isTRUE(run(paste("return", condition)))) TRUE)
  ready <- function() until("document.body.classList.contains('ready')")
  resize <- function(width, height = 900) {
    devtools("Emulation.setDeviceMetricsOverride",
      width = width, height = height, deviceScaleFactor = 1, mobile = FALSE
    )
  }
  # WebDriver would scroll an element to the top edge, where the menu covers it.
  click <- function(selector) {
    run("document.querySelector(arguments[0]).scrollIntoView({block: 'center'})", selector)
    send(paste0(find("css selector", selector), "/click"))
  }
  dir.create(downloads)
  devtools("Browser.setDownloadBehavior", behavior = "allow", downloadPath = downloads)
  resize(1280)
  list(
    send = send, devtools = devtools, run = run, until = until, ready = ready, resize = resize,
    open = function(file) {
      send("/url", list(url = "about:blank"))
      send("/url", list(url = paste0("file://", utils::URLencode(normalizePath(file), repeated = TRUE))))
      ready()
    },
    click = click,
    choose = function(name, text) {
      send(paste0(find("xpath", sprintf("//select[@name='%s']/option[.='%s']", name, text)), "/click"))
    },
    # Replaces the genes as pasting does, in one event.
    paste = function(text) {
      run("const box = document.querySelector('textarea'); box.focus(); box.select();")
      devtools("Input.insertText", text = text)
    },
    text = function(selector) {
      as.character(run("return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", selector))
    },
    download = function() {
      click("#download")
      path <- file.path(downloads, "results.csv")
      withr::defer(unlink(path))
      wait_for(function() if (isTRUE(file.size(path) > 0)) TRUE)
      utils::read.csv(path, encoding = "UTF-8", check.names = FALSE, col.names = strsplit(
        sub("^[^a-z]*", "", readLines(path, 1, encoding = "UTF-8")), ","
      )[[1]])
    },
    errors = function() as.character(send("/se/log", list(type = "browser"))$message)
  )
}

# The first value of `attempt()` that is not NULL.
wait_for <- function(attempt, seconds = 60) {
  deadline <- Sys.time() + seconds
  while (is.null(value <- attempt())) {
    if (Sys.time() > deadline) stop("The browser did not get there in time.", call. = FALSE)
    Sys.sleep(0.05)
  }
  value
}
