package main

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

var loginScenarios = []scenario{
	// Corelog checks only two PLAIN passwords from one address at a time, and has further clients connect again.
	{name: "logins/sasl", play: logIn, sweeps: apis(kmsg.SASLHandshake, kmsg.SASLAuthenticate), setup: secured, alone: true},
	{name: "logins/credentials", play: manageCredentials, sweeps: apis(kmsg.AlterUserSCRAMCredentials, kmsg.DescribeUserSCRAMCredentials), setup: secured},
	{name: "logins/off", play: logInNeedlessly, sweeps: apis(kmsg.SASLHandshake, kmsg.SASLAuthenticate)},
}

const (
	scram256, scram512 = 1, 2
	password           = "user-password"
)

type (
	upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	deletion  = kmsg.AlterUserSCRAMCredentialsRequestDeletion
)

func credential(user string, mechanism int8, iterations int32, password string) upsertion {
	hash, salt := sha512.New, []byte("sixteen of salt.")
	if mechanism == scram256 {
		hash = sha256.New
	}
	salted, _ := pbkdf2.Key(hash, password, salt, int(iterations), hash().Size())
	return upsertion{Name: user, Mechanism: mechanism, Iterations: iterations, Salt: salt, SaltedPassword: salted}
}

func upsert(credentials ...upsertion) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: credentials}
}

func describeCredentials(users ...string) *kmsg.DescribeUserSCRAMCredentialsRequest {
	request := &kmsg.DescribeUserSCRAMCredentialsRequest{}
	for _, user := range users {
		request.Users = append(request.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: user})
	}
	return request
}

// Creates a user without permissions, and connects as it.
func (s *session) newUser(short string) (string, *caller) {
	user := s.name(short)
	s.do(upsert(credential(user, scram512, 4096, password)))
	return user, s.connect(1, scram.Auth{User: user, Pass: password}.AsSha512Mechanism())
}

// Records each round of a login, and whether the connection serves requests after it.
func (s *session) tryLogin(label string, mechanism sasl.Mechanism) {
	c := s.connect(1, nil)
	c.ask(label+": handshake", &kmsg.SASLHandshakeRequest{Mechanism: mechanism.Name()})
	var last kmsg.Request
	var outcome *tree
	err := authenticate(mechanism, func(message []byte) ([]byte, error) {
		if !s.since(kmsg.SASLHandshake, 1) {
			if err := c.connection.write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)); err != nil {
				return nil, err
			}
			return c.connection.readFrame()
		}
		last = &kmsg.SASLAuthenticateRequest{SASLAuthBytes: message}
		reply, err := c.finish(last, c.send(last))
		if err != nil {
			return nil, err
		}
		outcome = s.normalizer.reply(last, reply)
		answer := reply.(*kmsg.SASLAuthenticateResponse)
		return answer.SASLAuthBytes, kerr.ErrorForCode(answer.ErrorCode)
	})
	if s.since(kmsg.SASLHandshake, 1) {
		s.record(label+": the last reply", last, "SASLAuthenticate", outcome)
	}
	s.note(label+": logged in", err == nil)
	c.ask(label+": a request after it", describeGroups())
}

func logIn(s *session) {
	user := s.name("ann")
	s.do(upsert(credential(user, scram512, 4096, password)))
	s.do(upsert(credential(user, scram256, 4096, password)))
	s.tryLogin("SCRAM-SHA-512", scram.Auth{User: user, Pass: password}.AsSha512Mechanism())
	s.tryLogin("SCRAM-SHA-256", scram.Auth{User: user, Pass: password}.AsSha256Mechanism())
	s.tryLogin("PLAIN", plain.Auth{User: "root", Pass: rootPassword}.AsMechanism())
	s.tryLogin("a wrong password", scram.Auth{User: user, Pass: "wrong-password"}.AsSha512Mechanism())
	s.tryLogin("a wrong password in PLAIN", plain.Auth{User: user, Pass: "wrong-password"}.AsMechanism())
	s.tryLogin("an unknown user", scram.Auth{User: s.name("nobody"), Pass: password}.AsSha256Mechanism())
	s.connect(1, nil).ask("an unknown mechanism", &kmsg.SASLHandshakeRequest{Mechanism: "GSSAPI"})
	s.connect(1, nil).ask("a request without a login", metadata())
	s.connect(1, nil).ask("no handshake", &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("x")})
	s.ask("authenticating after the login", &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("x")})
}

func logInNeedlessly(s *session) {
	s.ask("a handshake", &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
	s.ask("authenticating", &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("x")})
	s.ask("describing ACLs", describeACLs(anyACL()))
	s.ask("creating ACLs", createACLs(grant("ann", kmsg.ACLOperationRead, onTopic(s.name("t")))))
	s.ask("deleting ACLs", deleteACLs(anyACL()))
}

func manageCredentials(s *session) {
	ann, bob := s.name("ann"), s.name("bob")
	remove := func(deletions ...deletion) kmsg.Request {
		return &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: deletions}
	}
	works := func(label string, login sasl.Mechanism) { s.note(label, s.connect(1, login).connection.open()) }
	s.ask("a missing user", describeCredentials(ann))
	s.ask("creating", upsert(credential(ann, scram512, 8192, password)))
	s.ask("a second mechanism", upsert(credential(ann, scram256, 4096, "other-password")))
	s.ask("described", describeCredentials(ann, bob))
	s.ask("described twice", describeCredentials(ann, ann))
	s.ask("all", describeCredentials())
	works("the first works", scram.Auth{User: ann, Pass: password}.AsSha512Mechanism())
	works("the second works", scram.Auth{User: ann, Pass: "other-password"}.AsSha256Mechanism())
	s.ask("changing", upsert(credential(ann, scram512, 4096, "new-password")))
	works("the old password", scram.Auth{User: ann, Pass: password}.AsSha512Mechanism())
	works("the new password", scram.Auth{User: ann, Pass: "new-password"}.AsSha512Mechanism())
	s.ask("too few iterations", upsert(credential(bob, scram512, 100, password)))
	costly := credential(bob, scram512, 1, password)
	costly.Iterations = 10_000_000
	s.ask("too many iterations", upsert(costly))
	s.ask("an unknown mechanism", upsert(credential(bob, 9, 4096, password)))
	s.ask("no name", upsert(credential("", scram512, 4096, password)))
	s.ask("a credential twice", upsert(credential(bob, scram512, 4096, password), credential(bob, scram512, 4096, password)))
	s.ask("two mechanisms at once", upsert(credential(s.name("cy"), scram512, 4096, password), credential(s.name("cy"), scram256, 4096, password)))
	s.ask("deleting from a missing user", remove(deletion{Name: bob, Mechanism: scram512}))
	s.ask("deleting one", remove(deletion{Name: ann, Mechanism: scram256}))
	s.ask("deleting it again", remove(deletion{Name: ann, Mechanism: scram256}))
	works("the deleted one", scram.Auth{User: ann, Pass: "other-password"}.AsSha256Mechanism())
	s.ask("one is left", describeCredentials(ann))
	s.ask("deleting the last", remove(deletion{Name: ann, Mechanism: scram512}))
	s.ask("none is left", describeCredentials(ann))
}
