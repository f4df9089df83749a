package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func startCorelog(binary, folder string, setup setup) (*cluster, error) {
	first := freePorts(3 * setup.nodes())
	var founders []string
	for i := range setup.nodes() {
		founders = append(founders, fmt.Sprintf("%d=%s", i+1, loopback(first+3*i+1)))
	}
	environment := slices.DeleteFunc(os.Environ(), func(it string) bool { return strings.HasPrefix(it, "CORELOG_") })
	c := &cluster{setup: setup}
	for i := range setup.nodes() {
		port := first + 3*i
		p := &process{folder: filepath.Join(folder, fmt.Sprintf("corelog-%v-%d", setup, i+1)), environment: environment}
		p.words = []string{
			binary, "serve", "--shards=2", "--no-pin", "--kafka-rebalance-delay=1s", "--admin-listen=off", "--data-dir=" + filepath.Join(p.folder, "data"),
			"--listen=" + loopback(port), "--peer-listen=" + loopback(port+1), "--kafka-listen=" + loopback(port+2),
		}
		switch setup {
		case secured:
			p.words = append(p.words, "--kafka-create-topics")
			p.environment = append(environment, "CORELOG_ROOT_PASSWORD="+rootPassword, "CORELOG_CLUSTER_SECRET="+rand.Text())
		case threeNodes:
			p.words = append(p.words, fmt.Sprint("--node-id=", i+1), "--rack="+rack(i+1), "--no-balance",
				"--bootstrap="+strings.Join(founders, ","))
		}
		if err := os.MkdirAll(p.folder, 0o700); err != nil {
			return nil, err
		}
		if err := p.start(); err != nil {
			return nil, err
		}
		c.processes, c.ports = append(c.processes, p), append(c.ports, port+2)
	}
	return c, nil
}
