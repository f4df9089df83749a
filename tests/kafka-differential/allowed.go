package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// An allowance is a pattern for a difference that stays. allowed.txt describes their format.
type allowance struct {
	pattern *regexp.Regexp
	used    bool
}

type allowances []*allowance

func readAllowances(file string) (list allowances, err error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	hasReason := false
	for line := range strings.SplitSeq(string(text), "\n") {
		source, isPattern := strings.CutPrefix(line, "    ")
		if !isPattern {
			hasReason = line != "" && !strings.HasPrefix(line, "#")
			continue
		}
		if !hasReason {
			return nil, fmt.Errorf("%s gives no reason for %s", file, source)
		}
		pattern, err := regexp.Compile(source)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		list = append(list, &allowance{pattern: pattern})
	}
	return list, nil
}

func (list allowances) cover(line string) bool {
	for _, a := range list {
		if a.pattern.MatchString(line) {
			a.used = true
			return true
		}
	}
	return false
}

func (list allowances) unused() (failures []error) {
	for _, a := range list {
		if !a.used {
			failures = append(failures, fmt.Errorf("no difference matched %v", a.pattern))
		}
	}
	return failures
}
