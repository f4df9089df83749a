package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
)

const patience = 30 * time.Second

var (
	errClosed  = errors.New("the connection closed")
	errNoReply = errors.New("no reply")
	formatter  = kmsg.NewRequestFormatter(kmsg.FormatterClientID("differential"))
)

// A connection sends requests as they are, and retries nothing. After a failure, the next request opens it again.
type connection struct {
	address     string
	login       sasl.Mechanism
	socket      net.Conn
	correlation int32
}

func (c *connection) open() (err error) {
	if c.socket != nil {
		return nil
	}
	if c.socket, err = net.DialTimeout("tcp", c.address, patience); err != nil || c.login == nil {
		return err
	}
	if _, err = c.call(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: c.login.Name()}); err == nil {
		err = authenticate(c.login, func(message []byte) ([]byte, error) {
			reply, err := c.call(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: message})
			if err != nil {
				return nil, err
			}
			answer := reply.(*kmsg.SASLAuthenticateResponse)
			return answer.SASLAuthBytes, kerr.ErrorForCode(answer.ErrorCode)
		})
	}
	if err != nil {
		c.close()
	}
	return err
}

// Runs the client's side of a SASL mechanism.
func authenticate(mechanism sasl.Mechanism, exchange func([]byte) ([]byte, error)) error {
	conversation, message, err := mechanism.Authenticate(context.Background(), "")
	for done := false; err == nil && !done; {
		if message, err = exchange(message); err == nil {
			done, message, err = conversation.Challenge(message)
		}
	}
	return err
}

func (c *connection) close() {
	if c.socket != nil {
		c.socket.Close()
		c.socket = nil
	}
}

func (c *connection) call(request kmsg.Request) (kmsg.Response, error) {
	if err := c.send(request); err != nil {
		return nil, err
	}
	return c.receive(request)
}

func (c *connection) send(request kmsg.Request) error {
	if err := c.open(); err != nil {
		return err
	}
	c.correlation++
	return c.write(formatter.AppendRequest(nil, request, c.correlation))
}

// The reply to the last request.
func (c *connection) receive(request kmsg.Request) (kmsg.Response, error) {
	frame, err := c.readFrame()
	if err != nil {
		return nil, err
	}
	reply := request.ResponseKind()
	header := binary.BigEndian.AppendUint32(nil, uint32(c.correlation))
	if reply.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		header = append(header, 0)
	}
	if len(frame) < len(header) || string(frame[:len(header)]) != string(header) {
		c.close()
		return nil, errors.New("the reply has the header of another")
	}
	body := frame[len(header):]
	// A broker refuses a version of ApiVersions in version 0.
	if request.Key() == kmsg.ApiVersions.Int16() && int16(binary.BigEndian.Uint16(body)) == kerr.UnsupportedVersion.Code {
		reply.SetVersion(0)
	}
	if err := reply.ReadFrom(body); err != nil {
		return nil, fmt.Errorf("the reply is malformed: %w", err)
	}
	return reply, nil
}

func (c *connection) write(bytes []byte) error {
	_ = c.socket.SetDeadline(time.Now().Add(patience))
	_, err := c.socket.Write(bytes)
	return c.failed(err)
}

func (c *connection) readFrame() ([]byte, error) {
	if c.socket == nil {
		return nil, errClosed
	}
	_ = c.socket.SetDeadline(time.Now().Add(patience))
	var size uint32
	if err := binary.Read(c.socket, binary.BigEndian, &size); err != nil {
		return nil, c.failed(err)
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(c.socket, frame)
	return frame, c.failed(err)
}

func (c *connection) failed(err error) error {
	if err == nil {
		return nil
	}
	c.close()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return errNoReply
	}
	return errClosed
}
