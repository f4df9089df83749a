// The driver of franz-go. driver.py describes its input and output.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"os"
	"runtime/debug"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

type endpoint struct {
	Brokers []string
	Login   *struct{ Mechanism, User, Password, CA string }
}

// Each call takes some of these.
type arguments struct {
	Topic, Group, Codec string
	Count, Partition    int32
	Offset              int64
	Configs             map[string]*string
	Records             []text
}

type text struct {
	Key, Value string
	Headers    [][2]string
}

type request struct {
	Endpoint  endpoint
	Name      string
	Arguments arguments
}

type driver struct {
	producer *producer
	consumer *consumer
}

var ctx = context.Background()

func main() {
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var d driver
	for {
		var r request
		if err := requests.Decode(&r); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		result, err := d.call(r.Endpoint, r.Name, r.Arguments)
		reply := map[string]any{"result": result}
		if err != nil {
			reply = map[string]any{"error": err.Error()}
		}
		if err := replies.Encode(reply); err != nil {
			log.Fatal(err)
		}
	}
}

func (d *driver) call(e endpoint, name string, it arguments) (result any, err error) {
	switch name {
	case "version":
		result = version()
	case "openProducer":
		d.producer, err = openProducer(e, it.Codec)
	case "send":
		d.producer.send(it.Topic, it.Records)
	case "flush":
		result, err = d.producer.flush()
	case "closeProducer":
		d.producer.client.Close()
	case "startTransactions":
		err = startTransactions(e)
	case "startConsuming":
		d.consumer, err = startConsuming(e, it.Topic, it.Group)
	case "finishConsuming":
		result, err = d.consumer.finish(it.Count)
	default:
		result, err = adminCall(e, name, it)
	}
	return result, err
}

func version() string {
	info, _ := debug.ReadBuildInfo()
	versions := map[string]string{}
	for _, module := range info.Deps {
		versions[strings.TrimPrefix(module.Path, "github.com/twmb/")] = module.Version
	}
	return versions["franz-go"] + ", kadm " + versions["franz-go/pkg/kadm"]
}

func (e endpoint) connect(options ...kgo.Opt) (*kgo.Client, error) {
	logger := kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)
	options = append(options, kgo.SeedBrokers(e.Brokers[0]), kgo.WithLogger(logger))
	if login := e.Login; login != nil {
		ca, err := os.ReadFile(login.CA)
		if err != nil {
			return nil, err
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(ca)
		mechanisms := map[string]sasl.Mechanism{
			"PLAIN":         plain.Auth{User: login.User, Pass: login.Password}.AsMechanism(),
			"SCRAM-SHA-256": scram.Auth{User: login.User, Pass: login.Password}.AsSha256Mechanism(),
			"SCRAM-SHA-512": scram.Auth{User: login.User, Pass: login.Password}.AsSha512Mechanism(),
		}
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}), kgo.SASL(mechanisms[login.Mechanism]))
	}
	return kgo.NewClient(options...)
}
