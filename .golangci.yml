version: "2"

run:
  build-tags: [real]

linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, intrange, misspell, nilerr, nolintlint, unconvert, unparam, usestdlibvars, wastedassign]
  exclusions:
    presets: [std-error-handling]
    rules:
      # A simulated engine or a narrator has no one to tell that a write failed.
      - path: internal/sim/|gateway/demo/|_test\.go
        linters: [errcheck]
        text: fmt\.Fprint

formatters:
  enable: [gofmt]
