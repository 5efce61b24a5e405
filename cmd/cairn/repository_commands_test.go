package main

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"cairn.dev/cairn/cmd/cairn/internal/preview"
)

func TestRepositoryCommandsSucceedAfterInit(t *testing.T) {
	setUpRepository(t)
	writeFile(t, "apps/hello/values.default.yaml", "replicas: 3")
	for commandLine, expected := range map[string]string{
		"check":                        "No errors in 2 releases on 1 cluster.",
		"render hello":                 "Hello from development at example.test",
		"render hello --values":        "replicas: 3 # deploy/apps/hello/values.default.yaml",
		"graph":                        "r0 --> r1",
		"diff --base HEAD":             "    -   replicas: 2\n    +   replicas: 3",
		"diff --base HEAD -o markdown": "```diff",
		"__complete render h":          "hello\npriorities\n",
		"__complete diff --cluster d":  "default\n",
	} {
		if _, err := runCLI(t, commandLine, expected); err != nil {
			t.Errorf("cairn %s: %v", commandLine, err)
		}
	}
}

func TestValidationErrorFailsCommandInEveryOutputFormat(t *testing.T) {
	setUpRepository(t)
	writeFile(t, "apps/hello/values.a,b%.yaml", "")
	for commandLine, expected := range map[string]string{
		"check": "deploy/apps/hello/values.a,b%.yaml:1: this file is for the cluster",
		"check -o github": "::error file=deploy/apps/hello/values.a%2Cb%25.yaml,line=1::" +
			"deploy/apps/hello/values.a,b%25.yaml:1: ",
		"diff --base HEAD": "! ERROR deploy/apps/hello/",
	} {
		if _, err := runCLI(t, commandLine, expected); !errors.Is(err, errAlreadyReported) {
			t.Errorf("cairn %s: expected errAlreadyReported, actual %v", commandLine, err)
		}
	}

	output, err := runCLI(t, "check -o json", `"notes":[]`)
	if !errors.Is(err, errAlreadyReported) {
		t.Errorf("expected errAlreadyReported, actual %v", err)
	}
	var report preview.Report
	if err := json.Unmarshal([]byte(output), &report); err != nil {
		t.Fatal(err)
	}
	if len(report.Errors) != 1 || report.Errors[0].Fix == "" {
		t.Errorf("expected one validation error with a fix, actual %s", output)
	}
}

func TestRepositoryCommandUsageErrorsSuggestFix(t *testing.T) {
	setUpRepository(t)
	for commandLine, expected := range map[string]string{
		"check -o yaml":             "text, json or github",
		"check missing":             "missing is not a directory",
		"check --kube-version next": "such as 1.34.3",
		"diff":                      "--base is required",
		"diff --base missing":       `no revision "missing"`,
		"graph --cluster defaultx":  `did you mean "default"?`,
		"init":                      "cairn.yaml already exists",
	} {
		if _, err := runCLI(t, commandLine); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("cairn %s: expected %q, actual %v", commandLine, expected, err)
		}
	}
}
