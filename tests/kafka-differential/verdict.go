package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A verdict gathers the differences, and what was exercised.
type verdict struct {
	options options
	served  map[kmsg.Key]versionRange

	mutex     sync.Mutex
	steps     int
	exercised map[kmsg.Key][]int16
	allowed   allowances
	// Each line, with the versions in which it was seen.
	faults, remarks map[string][]int16
}

func newVerdict(o options, allowed allowances) *verdict {
	return &verdict{
		options: o, exercised: map[kmsg.Key][]int16{}, allowed: allowed,
		faults: map[string][]int16{}, remarks: map[string][]int16{},
	}
}

// Takes Kafka's transcript, and Corelog's if there is one.
func (v *verdict) judge(sc scenario, versions versions, transcripts []transcript) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	add := func(lines map[string][]int16, at step, text string) {
		line := fmt.Sprintf("%s: %s\n    %s", sc.name, at.label, text)
		version := int16(-1)
		if at.request != nil {
			version = at.request.GetVersion()
		} else if len(sc.sweeps) > 0 {
			version = versions[sc.sweeps[0]]
		}
		lines[line] = append(lines[line], version)
	}
	for i, t := range transcripts {
		if t.failure != "" {
			last := "its start"
			if len(t.steps) > 0 {
				last = t.steps[len(t.steps)-1].label
			}
			add(v.faults, step{label: "after " + last}, []string{"Kafka", "Corelog"}[i]+"'s play stopped: "+t.failure)
		}
	}
	kafka, corelog := transcripts[0], transcripts[len(transcripts)-1]
	if kafka.failure == "" && corelog.failure == "" && len(kafka.steps) != len(corelog.steps) {
		add(v.faults, step{label: "all"}, "the plays have different steps")
	}
	for i, theirs := range kafka.steps {
		if v.options.show {
			add(v.remarks, theirs, fmt.Sprintf("%s %v", theirs.kind, theirs.value))
		}
		if i >= len(corelog.steps) {
			continue
		}
		v.steps++
		if theirs.request != nil {
			key := kmsg.Key(theirs.request.Key())
			v.exercised[key] = append(v.exercised[key], theirs.request.GetVersion())
		}
		for _, d := range compare(theirs.kind, theirs.value, corelog.steps[i].value) {
			if !v.allowed.cover(sc.name + ": " + theirs.label + ": " + d.String()) {
				add(v.faults, theirs, d.String())
			} else if v.options.show {
				add(v.remarks, theirs, "allowed: "+d.String())
			}
		}
	}
}

func (v *verdict) report() error {
	printLines(v.remarks)
	printLines(v.faults)
	var failures []error
	if len(v.faults) > 0 {
		failures = append(failures, fmt.Errorf("%d differences", len(v.faults)))
	}
	if v.steps == 0 {
		failures = append(failures, errors.New("nothing was compared"))
	}
	if v.options.binary != "" && v.options.only == "" {
		failures = append(failures, v.unexercised()...)
	}
	if v.options.binary != "" && v.options.isFull() {
		failures = append(failures, v.allowed.unused()...)
	}
	fmt.Printf("%d replies and observations, of %d APIs\n", v.steps, len(v.exercised))
	return errors.Join(failures...)
}

func (v *verdict) unexercised() (failures []error) {
	for _, key := range slices.Sorted(maps.Keys(v.served)) {
		served := v.served[key]
		for version := served.min; version <= served.max; version++ {
			due := !v.options.short || version == served.min || version == served.max
			if due && !slices.Contains(v.exercised[key], version) {
				failures = append(failures, fmt.Errorf("no scenario exercised %s v%d", key.Name(), version))
			}
		}
	}
	return failures
}

// Prints each step's heading once.
func printLines(lines map[string][]int16) {
	var last string
	for _, line := range slices.Sorted(maps.Keys(lines)) {
		heading, text, _ := strings.Cut(line, "\n")
		if heading != last {
			fmt.Println(heading)
		}
		last = heading
		fmt.Println(text + versionList(lines[line]))
	}
}

func versionList(versions []int16) string {
	slices.Sort(versions)
	versions = slices.Compact(versions)
	first, last := versions[0], versions[len(versions)-1]
	switch {
	case first < 0:
		return ""
	case first < last && int(last-first) == len(versions)-1:
		return fmt.Sprintf("  (v%d-%d)", first, last)
	}
	return "  (v" + strings.Trim(fmt.Sprint(versions), "[]") + ")"
}
