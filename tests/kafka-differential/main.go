// The differential test plays each scenario against Kafka and against Corelog, and compares the two transcripts.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

type options struct {
	binary    string
	short     bool
	only      string
	show      bool
	keepKafka string
	jobs      int
}

// Only a full run can tell that an allowance is unused.
func (o options) isFull() bool { return !o.short && o.only == "" }

func parseOptions() options {
	var o options
	flag.BoolVar(&o.short, "short", false, "only the oldest and newest versions, and no clusters of three nodes")
	flag.StringVar(&o.only, "only", "", "only the scenarios whose names start with `NAME`; a comma separates several")
	flag.BoolVar(&o.show, "show", false, "print Kafka's replies, and the allowed differences. BINARY may be left out")
	flag.StringVar(&o.keepKafka, "keep-kafka", "", "leave Kafka running in `DIR` for the next run, with its pids in DIR/*/pid")
	flag.IntVar(&o.jobs, "jobs", 12, "how many scenarios to play at once")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: run BINARY [OPTIONS]")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() > 0 {
		o.binary = flag.Arg(0)
		_ = flag.CommandLine.Parse(flag.Args()[1:]) // It exits on an error.
	}
	if flag.NArg() > 0 || o.jobs < 1 || o.binary == "" && !o.show {
		flag.Usage()
		os.Exit(2)
	}
	return o
}

func (o options) selects(sc scenario) bool {
	named := slices.ContainsFunc(strings.Split(o.only, ","), func(name string) bool {
		return strings.HasPrefix(sc.name, name)
	})
	return named && !(o.short && sc.setup == threeNodes)
}

func main() {
	o := parseOptions()
	folder, err := os.MkdirTemp("", "kafka-differential-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	ended := make(chan error)
	go func() { ended <- run(o, folder) }()
	select {
	case err = <-ended:
	case <-interrupted:
		err = errors.New("interrupted")
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "FAILED: %v\nThe brokers' logs are in %s\n", err, folder)
		os.Exit(1) // The brokers die with this process.
	}
	_ = os.RemoveAll(folder)
}

func run(o options, folder string) error {
	allowed, err := readAllowances(os.Getenv("ALLOWED_DIFFERENCES"))
	if err != nil {
		return err
	}
	verdict := newVerdict(o, allowed)
	for _, setup := range []setup{oneNode, secured, threeNodes} {
		chosen := slices.DeleteFunc(scenarios(), func(sc scenario) bool { return sc.setup != setup || !o.selects(sc) })
		if len(chosen) == 0 {
			continue
		}
		if err := runSetup(o, folder, setup, chosen, verdict); err != nil {
			return err
		}
	}
	return verdict.report()
}

func runSetup(o options, folder string, setup setup, chosen []scenario, verdict *verdict) (err error) {
	kafkaFolder := folder
	if o.keepKafka != "" {
		kafkaFolder = o.keepKafka
	}
	kafka, err := startKafka(kafkaFolder, setup, o.keepKafka != "")
	if err != nil {
		return err
	}
	clusters := []*cluster{kafka}
	defer func() {
		for _, c := range clusters {
			err = errors.Join(err, c.stop())
		}
	}()
	if o.binary != "" {
		binary, err := filepath.Abs(o.binary)
		if err != nil {
			return err
		}
		corelog, err := startCorelog(binary, folder, setup)
		if err != nil {
			return err
		}
		clusters = append(clusters, corelog)
	}
	for _, c := range clusters {
		if err := c.awaitReady(); err != nil {
			return err
		}
	}
	served := clusters[len(clusters)-1].versions
	verdict.served = served

	slots := make(chan struct{}, o.jobs)
	var playing sync.WaitGroup
	for _, sc := range chosen {
		for _, versions := range sc.rounds(served, kafka.versions, o.short) {
			if sc.alone {
				playing.Wait()
			}
			slots <- struct{}{}
			playing.Go(func() {
				verdict.judge(sc, versions, playOnEach(sc, versions, clusters))
				<-slots
			})
			if sc.alone {
				playing.Wait()
			}
		}
	}
	playing.Wait()
	return nil
}
