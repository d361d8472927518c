// Package registry connects Kafka formats to a Confluent-style schema registry.
package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

// A Client says how to reach a registry, and caches its schemas. Any number of
// formats may share one.
type Client struct {
	// URL begins with http:// or https://.
	URL string
	// User and Password, if set, are sent by basic authentication.
	User, Password string
	// TLS, if set, replaces the default, which trusts the system's roots.
	TLS *tls.Config

	once    sync.Once
	api     *sr.Client
	invalid error
	schemas sync.Map // by id
}

// String leaves out the password.
func (c *Client) String() string {
	address, err := url.Parse(c.URL)
	if err != nil {
		return "schema registry"
	}
	return "schema registry " + address.Host
}

// A Kind is a schema language, by the name that registries give it.
type Kind string

// The kinds of schema.
const (
	KindAvro     Kind = "AVRO"
	KindJSON     Kind = "JSON"
	KindProtobuf Kind = "PROTOBUF"
)

// A Schema is a text, and the schemas that it refers to.
type Schema struct {
	Kind    Kind
	Text    string
	Imports []Schema
	// Name is what the importing schema calls this one. It is also the subject
	// under which an import is registered.
	Name string
}

func (c *Client) connect() error {
	if c == nil {
		return connector.Permanent(errors.New("the format needs a Registry"))
	}
	c.once.Do(func() {
		if address, err := url.Parse(c.URL); err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
			c.invalid = connector.Permanent(errors.New("the schema registry's URL must have the form http://host:port or https://host:port"))
			return
		}
		options := []sr.ClientOpt{sr.URLs(c.URL), sr.UserAgent("featurepipe"), sr.DialTLSConfig(c.TLS)}
		if c.User != "" || c.Password != "" {
			options = append(options, sr.BasicAuth(c.User, c.Password))
		}
		c.api, c.invalid = sr.NewClient(options...)
	})
	return c.invalid
}

// schema does not remember an unknown id, which may be registered a moment later.
func (c *Client) schema(ctx context.Context, id int) (Schema, error) {
	if cached, ok := c.schemas.Load(id); ok {
		return cached.(Schema), nil
	}
	found, err := c.api.SchemaByID(ctx, id)
	if answer, ok := errors.AsType[*sr.ResponseError](err); ok && answer.ErrorCode == sr.ErrSchemaNotFound.Code {
		return Schema{}, fmt.Errorf("the %v has no schema with id %d", c, id)
	}
	var schema Schema
	if err == nil {
		schema, err = c.withImports(ctx, found)
	}
	if err != nil {
		return Schema{}, c.failure(fmt.Sprint("fetching schema ", id), err)
	}
	c.schemas.Store(id, schema)
	return schema, nil
}

func (c *Client) withImports(ctx context.Context, found sr.Schema) (Schema, error) {
	schema := Schema{Kind: Kind(found.Type.String()), Text: found.Schema}
	for _, reference := range found.References {
		// Messages outlive the deletion of the subjects that they were written with.
		version, err := c.api.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), reference.Subject, reference.Version)
		if err != nil {
			return Schema{}, err
		}
		imported, err := c.withImports(ctx, version.Schema)
		if err != nil {
			return Schema{}, err
		}
		imported.Name = reference.Name
		schema.Imports = append(schema.Imports, imported)
	}
	return schema, nil
}

func (c *Client) register(ctx context.Context, subject string, schema Schema) (sr.SubjectSchema, error) {
	request := sr.Schema{Schema: schema.Text}
	if err := request.Type.UnmarshalText([]byte(schema.Kind)); err != nil {
		return sr.SubjectSchema{}, connector.Permanent(err)
	}
	for _, imported := range schema.Imports {
		registered, err := c.register(ctx, imported.Name, imported)
		if err != nil {
			return registered, err
		}
		request.References = append(request.References, sr.SchemaReference{Name: imported.Name, Subject: imported.Name, Version: registered.Version})
	}
	// Looking first lets an account that may only read use a schema that is already there.
	registered, err := c.api.LookupSchema(ctx, subject, request)
	if answer, ok := errors.AsType[*sr.ResponseError](err); ok && answer.StatusCode == http.StatusNotFound {
		registered, err = c.api.CreateSchema(ctx, subject, request)
	}
	if err != nil {
		return registered, c.failure(fmt.Sprintf("registering subject %q", subject), err)
	}
	return registered, nil
}

// failure is either an outage or a refusal, and so never makes a dead letter.
func (c *Client) failure(doing string, err error) error {
	refused := errors.As(err, new(*tls.CertificateVerificationError))
	if answer, ok := errors.AsType[*sr.ResponseError](err); ok {
		status := answer.StatusCode
		refused = status < http.StatusInternalServerError && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests
		err = fmt.Errorf("%d %s: %.500s", status, http.StatusText(status), answer.Error())
	}
	if refused {
		return connector.Permanent(fmt.Errorf("%v: %s: %w", c, doing, err))
	}
	return fmt.Errorf("%v is %w: %s: %w", c, kafka.ErrUnavailable, doing, err)
}
