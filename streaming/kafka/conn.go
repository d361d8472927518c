package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/IBM/sarama"
)

const dialTimeout = 5 * time.Second

var errHungUp = errors.New("it hung up, as a broker does when it stops or expects other TLS or SASL settings")

// A conn is a connection to one broker that opens when it is needed and, unlike
// sarama's own, obeys contexts. One goroutine uses it at a time.
type conn struct {
	config  Config
	address string
	broker  *sarama.Broker
	hangUp  func()
}

// call sends a request, which must be safe to repeat.
func call[Request, Response any](ctx context.Context, c *conn, send func(*sarama.Broker, Request) (Response, error), request Request) (response Response, err error) {
	reused := c.broker != nil
	if !reused {
		if err := c.open(); err != nil {
			return response, err
		}
	}
	stop := context.AfterFunc(ctx, c.hangUp)
	response, err = send(c.broker, request)
	stop()
	if err == nil {
		return response, nil
	}
	c.close()
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case reused && !errors.Is(err, os.ErrDeadlineExceeded):
		return call(ctx, c, send, request) // brokers close idle connections
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		err = errHungUp // also because a wrapped io.EOF would pass for the end of the input
	}
	return response, fmt.Errorf("broker %s: %w", c.address, err)
}

func (c *conn) open() error {
	life, cancel := context.WithCancel(context.Background())
	config := c.config.sarama()
	config.Net.Proxy.Enable = true
	config.Net.Proxy.Dialer = dialer(func(network, address string) (net.Conn, error) {
		socket, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(life, network, address)
		if err == nil {
			context.AfterFunc(life, func() { _ = socket.Close() })
		}
		return socket, err
	})
	broker := sarama.NewBroker(c.address)
	if err := broker.Open(config); err != nil {
		cancel()
		return err
	}
	c.broker = broker
	c.hangUp = func() {
		cancel() // Close alone would wait for the request in flight
		_ = broker.Close()
	}
	return nil
}

func (c *conn) close() {
	if c.broker != nil {
		c.hangUp()
		c.broker = nil
	}
}

type dialer func(network, address string) (net.Conn, error)

func (d dialer) Dial(network, address string) (net.Conn, error) { return d(network, address) }
