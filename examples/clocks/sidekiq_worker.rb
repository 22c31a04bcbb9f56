# Run deliveries as Sidekiq jobs: sidekiq -r ./sidekiq_worker.rb. Schedule Duebook::Collect to run every minute.
# `duebook serve --no-work` enqueues due deliveries, and sends one only when a job requests it.
require "erb"
require "json"
require "net/http"
require "sidekiq"
require "time"

module Duebook
  def self.call_api(method, path)
    uri = URI("#{ENV.fetch("DUEBOOK_URL")}/v1/#{path}")
    headers = { "Authorization" => "Bearer #{ENV.fetch("DUEBOOK_API_TOKEN")}", "Content-Type" => "application/json" }
    response = Net::HTTP.start(uri.hostname, uri.port, use_ssl: uri.scheme == "https", read_timeout: 330) do |http|
      http.send_request(method, uri.request_uri, nil, headers)
    end
    response.value # raises unless the status is 2xx
    JSON.parse(response.body)
  end

  class Collect
    include Sidekiq::Job
    sidekiq_options retry: false

    def perform(after = nil)
      page = Duebook.call_api("GET", "deliveries?#{URI.encode_www_form({ state: "queued", after: after }.compact)}")
      ready = page["items"].reject { |item| item["next_try_at"] && Time.iso8601(item["next_try_at"]) > Time.now }
      Deliver.perform_bulk(ready.map { |item| [item["key"]] })
      Collect.perform_async(page["next"]) if page["next"]
    end
  end

  class Deliver
    include Sidekiq::Job
    sidekiq_options retry: false # the delivery stays queued in the ledger, and the next Collect job finds it

    def perform(key)
      Duebook.call_api("POST", "deliveries/#{ERB::Util.url_encode(key)}/deliver")
    end
  end
end
